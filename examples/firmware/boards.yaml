version: 1
boards:
  mine:
    platform: external
    cpu: cortex-m4
    ram: 256 KiB
    flash: 1 MiB
    project: .
    build_command: make
    image: firmware.elf
    emulator: qemu-system-arm -M mps2-an386

  mine_by_probe:
    extends: mine
    link: probe
