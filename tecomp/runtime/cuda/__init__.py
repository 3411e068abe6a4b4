"""NVIDIA's GPUs, through the driver alone. All work goes to the default stream of the primary context, in order."""
