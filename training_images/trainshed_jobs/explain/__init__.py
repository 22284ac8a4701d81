"""Feature maps, filter visualisations and Grad-CAM heatmaps."""
