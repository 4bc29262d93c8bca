//! The guest's device tree. It is signed with the rest, since a host that wrote it could call a
//! device memory, or change the command line.

use std::ops::Range;

use vm_fdt::{FdtWriter, FdtWriterResult};

use super::image::{Guest, MEMORY_AT};

// The machine that kcore/vmm emulates.
const DISTRIBUTOR: [u64; 2] = [0x0800_0000, 0x1_0000];
const REDISTRIBUTORS_AT: u64 = 0x080a_0000;
const REDISTRIBUTOR_BYTES: u64 = 0x2_0000;
const UART: ([u64; 2], u32) = ([0x0900_0000, 8], 1);
const VIRTIO: [([u64; 2], u32); 2] = [([0x0a00_0000, 0x200], 16), ([0x0a00_0200, 0x200], 17)];

// The cells of an interrupt, in the GIC's binding.
const SPI: u32 = 0;
const PPI: u32 = 1;
const EDGE: u32 = 1;
const LEVEL: u32 = 4;
const GIC_PHANDLE: u32 = 1;

pub fn build(guest: &Guest, initrd: Range<u64>) -> FdtWriterResult<Vec<u8>> {
    let mut tree = FdtWriter::new()?;
    node(&mut tree, "", |root| {
        root.property_string("compatible", "linux,dummy-virt")?;
        root.property_u32("#address-cells", 2)?;
        root.property_u32("#size-cells", 2)?;
        root.property_u32("interrupt-parent", GIC_PHANDLE)?;
        node(root, "chosen", |chosen| {
            if !initrd.is_empty() {
                chosen.property_u64("linux,initrd-start", initrd.start)?;
                chosen.property_u64("linux,initrd-end", initrd.end)?;
            }
            chosen.property_string("bootargs", &guest.cmdline)
        })?;
        node(root, &format!("memory@{MEMORY_AT:x}"), |memory| {
            memory.property_string("device_type", "memory")?;
            memory.property_array_u64("reg", &[MEMORY_AT, guest.memory])
        })?;
        processors(root, guest.vcpus)?;
        devices(root)
    })?;
    tree.finish()
}

fn processors(root: &mut FdtWriter, count: u32) -> FdtWriterResult<()> {
    node(root, "cpus", |cpus| {
        cpus.property_u32("#address-cells", 1)?;
        cpus.property_u32("#size-cells", 0)?;
        (0..count).try_for_each(|number| {
            node(cpus, &format!("cpu@{number}"), |cpu| {
                cpu.property_string("device_type", "cpu")?;
                cpu.property_string("compatible", "arm,armv8")?;
                cpu.property_string("enable-method", "psci")?;
                cpu.property_u32("reg", number)
            })
        })
    })?;
    node(root, "psci", |psci| {
        psci.property_string("compatible", "arm,psci-1.0")?;
        psci.property_string("method", "hvc")
    })?;
    node(root, "timer", |timer| {
        timer.property_string("compatible", "arm,armv8-timer")?;
        timer.property_null("always-on")?;
        let interrupts = [13, 14, 11, 10].map(|number| [PPI, number, LEVEL]);
        timer.property_array_u32("interrupts", interrupts.as_flattened())
    })?;
    node(root, &format!("intc@{:x}", DISTRIBUTOR[0]), |gic| {
        let redistributors = [REDISTRIBUTORS_AT, REDISTRIBUTOR_BYTES * u64::from(count)];
        gic.property_string("compatible", "arm,gic-v3")?;
        gic.property_null("interrupt-controller")?;
        gic.property_u32("#interrupt-cells", 3)?;
        gic.property_array_u64("reg", [DISTRIBUTOR, redistributors].as_flattened())?;
        gic.property_phandle(GIC_PHANDLE)
    })
}

fn devices(root: &mut FdtWriter) -> FdtWriterResult<()> {
    let (registers, interrupt) = UART;
    node(root, &format!("serial@{:x}", registers[0]), |uart| {
        uart.property_string("compatible", "ns16450")?;
        uart.property_u32("clock-frequency", 1_843_200)?;
        uart.property_array_u64("reg", &registers)?;
        uart.property_array_u32("interrupts", &[SPI, interrupt, EDGE])
    })?;
    VIRTIO.into_iter().try_for_each(|(registers, interrupt)| {
        node(root, &format!("virtio@{:x}", registers[0]), |virtio| {
            virtio.property_string("compatible", "virtio,mmio")?;
            virtio.property_null("dma-coherent")?;
            virtio.property_array_u64("reg", &registers)?;
            virtio.property_array_u32("interrupts", &[SPI, interrupt, EDGE])
        })
    })
}

fn node(
    tree: &mut FdtWriter,
    name: &str,
    fill: impl FnOnce(&mut FdtWriter) -> FdtWriterResult<()>,
) -> FdtWriterResult<()> {
    let node = tree.begin_node(name)?;
    fill(tree)?;
    tree.end_node(node)
}
