"""The verify job: does a VNN-LIB property hold of a network?"""
