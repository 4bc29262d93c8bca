//! Feature bits, as masks.

use virtio_bindings::{virtio_blk as blk, virtio_config as config};
use virtio_bindings::{virtio_net as net, virtio_ring as ring};

/// What every front end of today negotiates, and nothing optional.
pub const MODERN: u64 = VERSION_1 | PROTOCOL_FEATURES;

/// Virtio 1.0 or later, as opposed to the legacy interface.
pub const VERSION_1: u64 = 1 << config::VIRTIO_F_VERSION_1;
/// vhost-user's own extensions. With it, rings start disabled.
pub const PROTOCOL_FEATURES: u64 = 1 << 30;
/// The back end logs its writes to guest memory.
pub const LOG_ALL: u64 = 1 << 26;
/// A descriptor may point to a table of descriptors.
pub const INDIRECT: u64 = 1 << ring::VIRTIO_RING_F_INDIRECT_DESC;
/// Each side says at which index it wants to be notified.
pub const EVENT_IDX: u64 = 1 << ring::VIRTIO_RING_F_EVENT_IDX;
/// The packed layout.
pub const PACKED: u64 = 1 << config::VIRTIO_F_RING_PACKED;
/// Buffers are used in the order in which they were posted.
pub const IN_ORDER: u64 = 1 << config::VIRTIO_F_IN_ORDER;

/// The NIC may send frames with a partial checksum.
pub const CSUM: u64 = 1 << net::VIRTIO_NET_F_CSUM;
/// The NIC accepts frames with a partial checksum.
pub const GUEST_CSUM: u64 = 1 << net::VIRTIO_NET_F_GUEST_CSUM;
/// The NIC is told its MTU.
pub const MTU: u64 = 1 << net::VIRTIO_NET_F_MTU;
/// The NIC accepts unsegmented TCP over IPv4.
pub const GUEST_TSO4: u64 = 1 << net::VIRTIO_NET_F_GUEST_TSO4;
/// The NIC accepts unsegmented TCP over IPv6.
pub const GUEST_TSO6: u64 = 1 << net::VIRTIO_NET_F_GUEST_TSO6;
/// The NIC accepts unsegmented TCP that has the CWR flag.
pub const GUEST_ECN: u64 = 1 << net::VIRTIO_NET_F_GUEST_ECN;
/// The NIC may send unsegmented TCP over IPv4.
pub const HOST_TSO4: u64 = 1 << net::VIRTIO_NET_F_HOST_TSO4;
/// The NIC may send unsegmented TCP over IPv6.
pub const HOST_TSO6: u64 = 1 << net::VIRTIO_NET_F_HOST_TSO6;
/// The NIC may send unsegmented TCP that has the CWR flag.
pub const HOST_ECN: u64 = 1 << net::VIRTIO_NET_F_HOST_ECN;
/// A frame may be received into several buffers.
pub const MERGEABLE: u64 = 1 << net::VIRTIO_NET_F_MRG_RXBUF;
/// The NIC has several queue pairs.
pub const NET_MQ: u64 = 1 << net::VIRTIO_NET_F_MQ;
/// Every offload for frames that the NIC sends.
pub const SEND_OFFLOADS: u64 = CSUM | HOST_TSO4 | HOST_TSO6 | HOST_ECN;
/// Every offload for frames that the NIC receives.
pub const RECEIVE_OFFLOADS: u64 = GUEST_CSUM | GUEST_TSO4 | GUEST_TSO6 | GUEST_ECN;

/// The disk says how many segments a request may have.
pub const SEG_MAX: u64 = 1 << blk::VIRTIO_BLK_F_SEG_MAX;
/// The disk is read-only.
pub const READ_ONLY: u64 = 1 << blk::VIRTIO_BLK_F_RO;
/// The disk says its block size.
pub const BLK_SIZE: u64 = 1 << blk::VIRTIO_BLK_F_BLK_SIZE;
/// The disk has a write cache, and a request to flush it.
pub const FLUSH: u64 = 1 << blk::VIRTIO_BLK_F_FLUSH;
/// The disk has several queues.
pub const BLK_MQ: u64 = 1 << blk::VIRTIO_BLK_F_MQ;
/// The disk takes discard requests.
pub const DISCARD: u64 = 1 << blk::VIRTIO_BLK_F_DISCARD;
/// The disk takes write-zeroes requests.
pub const WRITE_ZEROES: u64 = 1 << blk::VIRTIO_BLK_F_WRITE_ZEROES;
