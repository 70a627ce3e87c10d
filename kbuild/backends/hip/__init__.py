"""AMD GPUs: hipRTC makes code objects, with or without a GPU."""
