"""How far GPU work is from the hardware's limit. `metrics/roofline.py` adds it up per label.

formulas/     an op call's FLOPs and bytes, from its arguments
calls         the one call, or declaring label, that each GPU event counts for
peaks         what each card can do
collectives   the size of an exchange between ranks
events        all of that, per GPU event
shapes        names for `--by shape`
"""
