"""What each recipe trains, resolved without Keras.

`recipe.Recipe` is the interface and `recipe.RECIPES` the registry of the modules in `catalog`.
`resolution.resolve_settings` turns a `Candidate` of the project file into complete `Settings`.
"""
