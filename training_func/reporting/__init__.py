"""What a run reports: TensorBoard curves, the terminal summary, the model card and the HTML report."""
