from shipping_kit import built

__all__ = ["built"]
