"""`npu llm`."""
