version: 1
boards:
  sensor_node:
    extends: qemu_m4
    description: Does it fit our chip?
    aliases: [node]
    ram: 64 KiB
    flash: 256K
    stack: 4K
    frame: 512
    cflags: -Os -DNODE=1

  older_core:
    extends: nucleo_l4r5zi
    cpu: cortex-m3

  raspberry_pi:
    extends: linux_aarch64
    compiler: clang
    mcpu: cortex-a72
    remote: ssh pi@raspberrypi

  own_machine:
    platform: baremetal
    cpu: cortex-m7
    ram: 1 MiB
    flash: 1 MiB
    fpu: fpv5-d16
    ram_at: 0x20000000
    flash_at: 0x1000
    vectors_at: 0
    clock_hz: 25000000
    uart: {driver: cmsdk, at: 0x40004000, irq: 0}
    emulator: qemu-system-arm -M mps2-an500

  my_disco:
    extends: stm32f746g_disco
    baud: 921600
    kconfig: [CONFIG_ASSERT=y]
    overlay: "&usart1 { hw-flow-control; };"
    west: python3 -m west

  own_kit:
    platform: zephyr
    cpu: cortex-m33
    ram: 448 KiB
    flash: 1 MiB
    zephyr_board: nrf5340dk/nrf5340/cpuapp
    zephyr3_board: nrf5340dk_nrf5340_cpuapp
    uart: uart0
    board_kconfig: [CONFIG_NRF_ENABLE_CACHE=y]
    board_overlay: "/ { };"
    runners: [nrfutil, nrfjprog]
    debug_runners: [jlink]
    serial_port: -1
