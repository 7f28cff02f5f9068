"""The planner agent: the LLMCompiler pattern (Kim et al., arXiv 2312.04511), with the log as its journal."""
