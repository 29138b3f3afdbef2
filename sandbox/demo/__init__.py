"""`make demo`: a morning in the life of one LLMDeployment, in about four minutes."""
