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

  opencl:
    description: This computer's GPU through OpenCL, or its processor through PoCL
    platform: gpu
    cpu: opencl
    ram: 2 GiB
    flash: 1900 MiB
    stack: 8 MiB # the driver compiles on it
    frame: 256 KiB

  cuda:
    description: This computer's NVIDIA GPU
    platform: gpu
    cpu: cuda
    ram: 2 GiB
    flash: 1900 MiB
    stack: 8 MiB
    frame: 256 KiB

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

  qemu_rv32:
    description: RV32IMC in QEMU (virt)
    platform: baremetal
    cpu: rv32imc
    compiler: riscv64-unknown-elf-gcc
    ram: 4 MiB
    flash: 4 MiB
    frame: 1 KiB
    ram_at: 0x81000000
    flash_at: 0x80000000
    clock_hz: 1000000000  # of mcycle, which there counts instructions
    uart: {driver: ns16550, at: 0x10000000, irq: 10}
    riscv: {clint_at: 0x02000000, plic_at: 0x0C000000, finisher_at: 0x00100000, timer_hz: 10000000}
    emulator: [qemu-system-riscv32, -M, virt, -bios, none, -cpu, "rv32,a=false,f=false,d=false"]

  qemu_rv32v:
    extends: qemu_rv32
    description: RV32IMC with 128-bit integer vectors in QEMU (virt)
    cpu: rv32imc-zve32x
    # QEMU 7.2 has these vectors only with floats, which stay switched off. It fills agnostic elements with ones.
    emulator: [qemu-system-riscv32, -M, virt, -bios, none, -cpu,
               "rv32,a=false,d=false,Zve32f=true,vlen=128,elen=32,vext_spec=v1.0,rvv_ta_all_1s=true,rvv_ma_all_1s=true"]

  stm32f746g_disco:
    description: STM32F746G Discovery, 216 MHz
    platform: zephyr
    chip: stm32f746
    ram: 256 KiB
    flash: 1 MiB
    zephyr_board: stm32f746g_disco
    uart: usart1
    memories: {dtcm: 64 KiB, main: 256 KiB}
    board_kconfig: [CONFIG_CACHE_MANAGEMENT=y, CONFIG_ICACHE=y, CONFIG_DCACHE=y]
    runners: [openocd, stm32cubeprogrammer]

  mimxrt1050_evk:
    description: i.MX RT1050 EVK with HyperFlash, 600 MHz
    platform: zephyr
    chip: mimxrt1052
    ram: 32 MiB
    flash: 64 MiB
    zephyr_board: mimxrt1050_evk/mimxrt1052/hyperflash
    zephyr3_board: mimxrt1050_evk
    aliases: [mimxrt1050_evk/mimxrt1052/hyperflash]
    uart: lpuart1
    itcm: 128 KiB
    memories: {dtcm: 128 KiB, main: 256 KiB, sdram0: 32 MiB}
    board_kconfig: [CONFIG_CACHE_MANAGEMENT=y, CONFIG_ICACHE=y, CONFIG_DCACHE=y]
    board_overlay: |
      /* The stack and the data move from the external SDRAM onto the chip. SDRAM stays for large arenas. */
      / {
          chosen {
              zephyr,sram = &ocram;
          };
      };

      &sdram0 {
          compatible = "zephyr,memory-region", "mmio-sram";
      };

      #if __has_include(<zephyr/dt-bindings/memory-attr/memory-attr-arm.h>)
      #include <zephyr/dt-bindings/memory-attr/memory-attr-arm.h>
      &sdram0 {
          zephyr,memory-attr = <DT_MEM_ARM(ATTR_MPU_RAM)>;
      };
      #endif
    runners: [linkserver, pyocd, jlink]

  nrf5340dk:
    description: nRF5340 DK, application core, 128 MHz
    platform: zephyr
    chip: nrf5340
    ram: 448 KiB
    flash: 1 MiB
    zephyr_board: nrf5340dk/nrf5340/cpuapp
    zephyr3_board: nrf5340dk_nrf5340_cpuapp
    aliases: [nrf5340dk/nrf5340/cpuapp, nrf5340dk_nrf5340_cpuapp]
    uart: uart0
    board_kconfig: [CONFIG_NRF_ENABLE_CACHE=y]
    runners: [nrfutil, nrfjprog]  # not jlink, whose software may erase a protected chip to unlock it
    debug_runners: [jlink]
    serial_port: -1  # of two, or of three on early kits

  nucleo_l4r5zi:
    description: NUCLEO-L4R5ZI, 120 MHz
    platform: zephyr
    chip: stm32l4r5
    ram: 640 KiB
    flash: 2 MiB
    zephyr_board: nucleo_l4r5zi
    uart: lpuart1
    board_overlay: |
      /* 16 MHz / 4 * 60 / 2. Zephyr's default is 80 MHz. */
      &pll {
          mul-n = <60>;
      };

      &rcc {
          clock-frequency = <DT_FREQ_M(120)>;
      };

      /* The three banks of RAM also appear as one block. */
      / {
          /delete-node/ memory@10000000;
          /delete-node/ memory@20040000;
      };

      &sram0 {
          reg = <0x20000000 DT_SIZE_K(640)>;
      };
    runners: [openocd, stm32cubeprogrammer]

  renode_stm32f746g_disco:
    extends: stm32f746g_disco
    description: The STM32F746G Discovery's image, in Renode
    emulator: [renode]
    renode: stm32f746.repl
    renode_uart: usart1

  renode_mimxrt1050_evk:
    extends: mimxrt1050_evk
    description: The i.MX RT1050 EVK's image, in Renode
    emulator: [renode]
    renode: mimxrt1052.repl
    renode_uart: lpuart1

  renode_nucleo_l4r5zi:
    extends: nucleo_l4r5zi
    description: The NUCLEO-L4R5ZI's image, in Renode
    emulator: [renode]
    renode: stm32l4r5.repl
    renode_uart: lpuart1

  renode_nrf5340dk:
    extends: nrf5340dk
    description: The nRF5340 DK's image, in Renode
    emulator: [renode]
    renode: nrf5340.repl
    renode_uart: uart0

  zephyr_qemu_m3:
    description: Zephyr on a Cortex-M3 in QEMU (MPS2 AN385)
    platform: zephyr
    cpu: cortex-m3
    ram: 4 MiB
    flash: 4 MiB
    frame: 1 KiB
    zephyr_board: mps2/an385
    zephyr3_board: mps2_an385
    aliases: [mps2/an385, mps2_an385]
    uart: uart0
    emulator: [qemu-system-arm, -M, mps2-an385]

  zephyr_qemu_m33:
    extends: zephyr_qemu_m3
    description: Zephyr on a Cortex-M33 in QEMU (MPS2 AN521, with DSP and FPU switched on)
    cpu: cortex-m33
    zephyr_board: mps2/an521/cpu0
    zephyr3_board: mps2_an521
    aliases: [mps2/an521/cpu0, mps2_an521]
    selects: [ARMV8_M_DSP, CPU_HAS_FPU]
    board_kconfig: [CONFIG_SYS_CLOCK_HW_CYCLES_PER_SEC=20000000]  # as QEMU has it
    board_overlay: &null_guard |
      /* A store through a null pointer faults. */
      #if __has_include(<zephyr/dt-bindings/memory-attr/memory-attr-arm.h>)
      #include <zephyr/dt-bindings/memory-attr/memory-attr-arm.h>
      / {
          null_page: memory@0 {
              compatible = "zephyr,memory-region";
              reg = <0 1024>;
              zephyr,memory-region = "NULL_PAGE";
              zephyr,memory-attr = <DT_MEM_ARM(ATTR_MPU_FLASH)>;
          };
      };
      #endif
    emulator: [qemu-system-arm, -M, mps2-an521, -global, sse-200.CPU0_FPU=on, -global, sse-200.CPU0_DSP=on]

  zephyr_qemu_m55:
    extends: zephyr_qemu_m3
    description: Zephyr on a Cortex-M55 in QEMU (MPS3 AN547)
    cpu: cortex-m55
    flash: 512 KiB
    zephyr_board: mps3/corstone300/an547
    zephyr3_board: mps3_an547
    aliases: [mps3/corstone300/an547, mps3_an547]
    memories: {main: 512 KiB, isram: 4 MiB}
    board_kconfig: [CONFIG_SYS_CLOCK_HW_CYCLES_PER_SEC=32000000]  # as QEMU has it
    board_overlay: *null_guard
    emulator: [qemu-system-arm, -M, mps3-an547]
