"""Boards, and firmware for them."""
