"""The files of FlashInfer-Bench and SOL-ExecBench: definitions, workloads, solutions and traces."""
