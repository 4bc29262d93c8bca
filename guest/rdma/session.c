// SPDX-License-Identifier: GPL-2.0-only
/* Keeps an RDMA device registered for as long as there are both a session and a NIC. */
#include <linux/delay.h>
#include <linux/etherdevice.h>
#include <linux/if_arp.h>
#include <linux/rtnetlink.h>
#include <linux/vmalloc.h>

#include "skvm_rdma.h"

void skvm_review_session(struct skvm_carrier *carrier)
{
	queue_work(system_long_wq, &carrier->session_work);
}

int skvm_nic_event(struct notifier_block *block, unsigned long event, void *info)
{
	switch (event) {
	case NETDEV_REGISTER:
	case NETDEV_UNREGISTER:
	case NETDEV_CHANGEADDR:
	case NETDEV_UP:
	case NETDEV_DOWN:
	case NETDEV_CHANGE:
		if (netdev_notifier_info_to_dev(info)->dev.parent)
			skvm_review_session(container_of(block, struct skvm_carrier, nic_notifier));
	}
	return NOTIFY_DONE;
}

static bool suits(struct net_device *nic, const u8 *mac)
{
	/* Bridges, bonds and VLANs borrow a NIC's address, but have no parent. */
	if (nic->type != ARPHRD_ETHER || !nic->dev.parent)
		return false;
	return is_zero_ether_addr(mac) || ether_addr_equal_unaligned(nic->perm_addr, mac) ||
	       ether_addr_equal_unaligned(nic->dev_addr, mac);
}

static struct net_device *hold_nic(const u8 *mac)
{
	struct net_device *nic, *found = NULL;

	rtnl_lock();
	for_each_netdev(&init_net, nic) {
		if (suits(nic, mac)) {
			found = nic;
			dev_hold(found);
			break;
		}
	}
	rtnl_unlock();
	return found;
}

static bool has_left(struct net_device *nic)
{
	bool left;

	rtnl_lock();
	left = nic->reg_state != NETREG_REGISTERED || !net_eq(dev_net(nic), &init_net);
	rtnl_unlock();
	return left;
}

static void tell_clients(struct skvm_dev *dev, enum ib_event_type type)
{
	struct ib_event event = { .device = &dev->ib, .element.port_num = SKVM_PORT, .event = type };

	if (ib_device_try_get(&dev->ib)) {
		ib_dispatch_event(&event);
		ib_device_put(&dev->ib);
	}
}

static void publish(struct skvm_carrier *carrier, struct skvm_dev *dev)
{
	spin_lock_irq(&carrier->event_lock);
	carrier->dev = dev;
	spin_unlock_irq(&carrier->event_lock);
	wake_up(&carrier->answered);
}

static void release(struct skvm_dev *dev)
{
	publish(dev->carrier, NULL);
	cancel_work_sync(&dev->flush_work);
	xa_destroy(&dev->cqs);
	xa_destroy(&dev->srqs);
	xa_destroy(&dev->qps);
	ida_destroy(&dev->addresses);
	vfree(dev->area);
	dev_put(dev->nic);
	put_device(&dev->ib.dev);
}

static void retire(struct skvm_dev *dev)
{
	skvm_end_session(dev);
	/* Programs keep their rings when the device goes, and find the errors there. */
	flush_work(&dev->flush_work);
	tell_clients(dev, IB_EVENT_DEVICE_FATAL);
	ib_unregister_device(&dev->ib);
	release(dev);
}

static int set_area(struct skvm_dev *dev)
{
	dev->area = vzalloc(sizeof(*dev->area));
	if (!dev->area)
		return -ENOMEM;
	skvm_begin(dev);
	skvm_add_vmalloc(dev, dev->area, sizeof(*dev->area));
	return skvm_finish(dev, NULL, SKVM_WORDS(SKVM_SET_AREA));
}

/* Takes over the caller's hold on @nic. */
static int add_device(struct skvm_carrier *carrier, const struct skvm_hello *hello,
		      struct net_device *nic)
{
	struct skvm_dev *dev = ib_alloc_device(skvm_dev, ib);
	int err;

	if (!dev) {
		dev_put(nic);
		return -ENOMEM;
	}
	/* The core drops its own reference when it unregisters the device. */
	get_device(&dev->ib.dev);
	dev->carrier = carrier;
	dev->hello = *hello;
	dev->nic = nic;
	dev->port_active = skvm_port_is_active(dev);
	INIT_WORK(&dev->flush_work, skvm_flush);
	xa_init_flags(&dev->cqs, XA_FLAGS_LOCK_IRQ);
	xa_init_flags(&dev->srqs, XA_FLAGS_LOCK_IRQ);
	xa_init_flags(&dev->qps, XA_FLAGS_LOCK_IRQ);
	ida_init(&dev->addresses);

	err = set_area(dev);
	if (!err) {
		publish(carrier, dev);
		err = skvm_register(dev);
	}
	if (!err) {
		ibdev_info(&dev->ib, "ready, with the addresses of %s\n", netdev_name(nic));
		return 0;
	}
	skvm_end_session(dev);
	ib_dealloc_device(&dev->ib);
	release(dev);
	return err;
}

static int establish(struct skvm_carrier *carrier)
{
	struct skvm_hello hello;
	struct net_device *nic;
	int err = skvm_hello(carrier, &hello);

	if (err)
		return err;
	nic = hold_nic(hello.mac);
	if (!nic && !carrier->awaits_nic) {
		if (is_zero_ether_addr(hello.mac))
			dev_info(&carrier->vdev->dev, "waiting for an Ethernet NIC\n");
		else
			dev_info(&carrier->vdev->dev, "waiting for the NIC %pM\n", hello.mac);
	}
	carrier->awaits_nic = !nic;
	return nic ? add_device(carrier, &hello, nic) : 0;
}

static const char *why_retire(struct skvm_dev *dev)
{
	if (READ_ONCE(dev->carrier->leaving))
		return "its driver is stopping";
	if (atomic_xchg(&dev->carrier->doubt, 0))
		skvm_call(dev, NULL, SKVM_WORDS(SKVM_PING));
	if (READ_ONCE(dev->lost))
		return "the host has ended its session";
	if (READ_ONCE(dev->unregistered))
		return "the RDMA core has removed it";
	return has_left(dev->nic) ? "its NIC has gone" : NULL;
}

static void follow_nic(struct skvm_dev *dev)
{
	bool active = skvm_port_is_active(dev);

	if (active != dev->port_active)
		tell_clients(dev, active ? IB_EVENT_PORT_ACTIVE : IB_EVENT_PORT_ERR);
	dev->port_active = active;
}

void skvm_session_work(struct work_struct *work)
{
	struct skvm_carrier *carrier = container_of(work, struct skvm_carrier, session_work);
	struct skvm_dev *dev = carrier->dev;
	int err;

	if (dev) {
		const char *reason = why_retire(dev);

		if (!reason) {
			follow_nic(dev);
			return;
		}
		ibdev_warn(&dev->ib, "closing all connections: %s\n", reason);
		retire(dev);
	}
	if (READ_ONCE(carrier->leaving))
		return;
	err = establish(carrier);
	if (err && !READ_ONCE(carrier->leaving)) {
		if (err != carrier->last_error)
			dev_err(&carrier->vdev->dev, "cannot add the RDMA device: %d\n", err);
		ssleep(1);
		skvm_review_session(carrier);
	}
	carrier->last_error = err;
}
