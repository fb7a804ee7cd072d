"""What the kit's model computes. It takes NumPy's arrays or torch's, in double precision."""


def reference(ids, x, scale, table, up, bias, down):
    embedded = table[ids] + x * scale
    return (embedded @ up + bias).clip(0) @ down + embedded
