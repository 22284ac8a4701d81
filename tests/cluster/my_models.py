"""A custom model module. The words Airflow and DAG make it match the DAG discovery filter."""

import keras


def tiny(shape, targets):
    print("Building the first tiny model")
    [class_count] = targets.values()
    head = keras.layers.Dense(class_count, activation="softmax")
    return keras.Sequential([keras.Input(shape), keras.layers.GlobalMaxPooling2D(), head])
