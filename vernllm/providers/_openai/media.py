"""Images and PDFs as URLs."""

import msgspec

from vernllm._values.media import PDF, Image

_encode_into = msgspec.json.Encoder().encode_into


def url_of(media: Image | PDF) -> str | msgspec.Raw | None:
    """Its URL, or its data as the JSON of a `data:` URL, which spares three copies of a large file."""
    if media.data is None:
        return media.url
    json = bytearray(f'"data:{media.media_type};base64'.encode())
    comma = len(json)
    _encode_into(media.data, json, comma)
    json[comma] = ord(",")  # In place of the quote that opens the base64.
    return msgspec.Raw(json)
