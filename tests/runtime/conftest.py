from support.shipping import built

__all__ = ["built"]
