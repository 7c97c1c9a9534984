"""Call LLMs from production code."""
