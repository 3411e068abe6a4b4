"""What lowering does otherwise for a GPU. The stages' loops, their placement and the passes are those of a CPU.

`reduction` and `panels` make a reduction's loops. `threads` then turns each nest into the code of one thread.
"""
