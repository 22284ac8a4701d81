"""The Keras side of each modality: input layers, export and explanation."""
