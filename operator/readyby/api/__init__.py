"""The LLMDeployment resource. The CRD and the field reference are generated from these models."""
