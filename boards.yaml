# Every fact about a board. docs/boards.md explains the keys, and how to add a board in a file of your own.
version: 1

boards:
  host:
    description: This computer
    platform: posix
    cpu: native
    ram: 2 GiB
    flash: 1 GiB
    frame: 256 KiB
    compiler: cc

  linux_aarch64:
    description: 64-bit Arm Linux with NEON, in qemu-user
    platform: posix
    cpu: aarch64
    ram: 1 GiB
    flash: 1 GiB
    frame: 256 KiB
    compiler: aarch64-linux-gnu-gcc
    mcpu: cortex-a53
    cflags: [-static]
    emulator: [qemu-aarch64, -cpu, max]

  qemu_m0:
    description: Cortex-M0 in QEMU (micro:bit, with more memory)
    platform: baremetal
    cpu: cortex-m0plus
    ram: 4 MiB
    flash: 4 MiB
    frame: 1 KiB
    ram_at: 0x20000000
    flash_at: 0x00000000
    clock_hz: 16000000
    uart: {driver: nrf51, at: 0x40002000, irq: 2}
    emulator: [qemu-system-arm, -M, microbit, -global, nrf51-soc.sram-size=0x400000, -global, nrf51-soc.flash-size=0x400000]

  qemu_m3:
    description: Cortex-M3 in QEMU (MPS2 AN385)
    platform: baremetal
    cpu: cortex-m3
    ram: 4 MiB
    flash: 4 MiB
    frame: 1 KiB
    ram_at: 0x20000000
    flash_at: 0x00000000
    clock_hz: 25000000
    uart: {driver: cmsdk, at: 0x40004000, irq: 0}
    emulator: [qemu-system-arm, -M, mps2-an385]

  qemu_m4:
    extends: qemu_m3
    description: Cortex-M4 in QEMU (MPS2 AN386)
    cpu: cortex-m4
    fpu: fpv4-sp-d16
    emulator: [qemu-system-arm, -M, mps2-an386]

  qemu_m7:
    extends: qemu_m3
    description: Cortex-M7 in QEMU (MPS2 AN500)
    cpu: cortex-m7
    fpu: fpv5-sp-d16
    emulator: [qemu-system-arm, -M, mps2-an500]

  qemu_m33:
    extends: qemu_m3
    description: Cortex-M33 in QEMU (MPS2 AN505)
    cpu: cortex-m33
    fpu: fpv5-sp-d16
    ram_at: 0x38000000
    flash_at: 0x10000000
    clock_hz: 20000000
    uart: {driver: cmsdk, at: 0x50200000, irq: 32}
    emulator: [qemu-system-arm, -M, mps2-an505]

  qemu_m55:
    extends: qemu_m3
    description: Cortex-M55 in QEMU (MPS3 AN547)
    cpu: cortex-m55
    fpu: auto
    ram_at: 0x61000000
    flash_at: 0x60000000
    vectors_at: 0x00000000
    clock_hz: 32000000
    uart: {driver: cmsdk, at: 0x59303000, irq: 33}
    emulator: [qemu-system-arm, -M, mps3-an547]
