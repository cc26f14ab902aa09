from tests.zephyr.usb_bus import bus

__all__ = ["bus"]
