"""cld-llm: language models behind OpenAI's HTTP API, as an ordinary client of the daemon.

Each folder imports only those above it:

    text/      tokenizers, chat templates, tool calls and grammars
    loading/   GGUF files and folders of safetensors, as checkpoints of a known architecture
    runtime/   the graphs, the cache of keys and values, and the engine that batches requests
    api/       requests, responses and the HTTP server

The command is the interface. These modules may change in any release.
"""
