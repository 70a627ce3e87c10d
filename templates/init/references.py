"""What each kernel must compute. Arguments come by keyword, as NumPy values."""


def axpy(alpha, x, y):
    return alpha * x + y


def smooth(x):
    return (x[:-2] + x[1:-1] + x[2:]) / 3
