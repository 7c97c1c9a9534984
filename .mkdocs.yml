site_name: vernllm
exclude_docs: __pycache__/
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions:
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            inherited_members: true
            members_order: alphabetical
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
nav:
  - index.md
  - Calling: [tools.md, structured-output.md, history.md, streaming.md, typing.md, errors.md]
  - Providers: [providers.md, custom-provider.md]
  - Production: [resilience.md, fallback.md, rate-limits.md, caching.md, fleet.md, usage.md, middleware.md, observability.md]
  - Applications: [testing.md, interop.md, migrating.md, examples.md]
  - Reference: [performance.md, reliability.md, architecture.md, api.md]
