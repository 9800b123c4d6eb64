"""The networks that turn inputs into features for a head. `registry` lists them by name.

Each is built by a function that takes the shape of one input, and returns the network and the
number of its features.
"""
