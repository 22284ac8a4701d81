"""The functions that `import trainshed` offers. The commands call them too.

Keras code is referred to by "module:function" strings, as in the pipeline's steps.
"""
