// SPDX-License-Identifier: GPL-2.0-only
/* The module, and its virtio driver: finds the carrier among the block devices. */
#include <linux/module.h>
#include <linux/virtio_blk.h>
#include <linux/virtio_config.h>

#include "skvm_rdma.h"

static bool is_carrier(struct virtio_device *vdev)
{
	char magic[sizeof(SKVM_MAGIC) - 1];

	/* A disk without these may have no configuration where the magic would be. */
	if (!virtio_has_feature(vdev, VIRTIO_F_VERSION_1) ||
	    !virtio_has_feature(vdev, VIRTIO_BLK_F_BLK_SIZE))
		return false;
	virtio_cread_bytes(vdev, SKVM_MAGIC_OFFSET, magic, sizeof(magic));
	return !memcmp(magic, SKVM_MAGIC, sizeof(magic));
}

static int skvm_validate(struct virtio_device *vdev)
{
	if (!is_carrier(vdev))
		return -ENODEV;

	/* virtio_blk's refusal has left the device failed, and its features fixed. */
	virtio_reset_device(vdev);
	virtio_add_status(vdev, VIRTIO_CONFIG_S_ACKNOWLEDGE);
	virtio_add_status(vdev, VIRTIO_CONFIG_S_DRIVER);
	return vdev->config->finalize_features(vdev);
}

static int find_queues(struct skvm_carrier *carrier)
{
	struct virtqueue *queues[2];
#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 11, 0)
	struct virtqueue_info info[] = {
		{ .name = "commands", .callback = skvm_command_interrupt },
		{ .name = "events", .callback = skvm_event_interrupt },
	};
	int err = virtio_find_vqs(carrier->vdev, 2, queues, info, NULL);
#else
	vq_callback_t *callbacks[] = { skvm_command_interrupt, skvm_event_interrupt };
	static const char *const names[] = { "commands", "events" };
	int err = virtio_find_vqs(carrier->vdev, 2, queues, callbacks, names, NULL);
#endif

	if (err)
		return err;
	carrier->commands = queues[0];
	carrier->events = queues[1];
	return 0;
}

static void stop(struct skvm_carrier *carrier)
{
	struct virtio_device *vdev = carrier->vdev;

	/* Ending the session tells the peers at once, but a daemon that is away cannot. */
	WRITE_ONCE(carrier->leaving, true);
	skvm_review_session(carrier);
	wait_event_timeout(carrier->answered, !READ_ONCE(carrier->dev), HZ);

	/* First the reset: whoever then gives up on a command may free the pages. */
	virtio_reset_device(vdev);
	WRITE_ONCE(carrier->stopped, true);
	wake_up(&carrier->answered);

	skvm_review_session(carrier);
	flush_work(&carrier->session_work);
	cancel_work_sync(&carrier->session_work);
	vdev->config->del_vqs(vdev);
	kfree(carrier);
}

static int skvm_probe(struct virtio_device *vdev)
{
	struct skvm_carrier *carrier = kzalloc(sizeof(*carrier), GFP_KERNEL);
	int err;

	if (!carrier)
		return -ENOMEM;
	carrier->vdev = vdev;
	carrier->nic_notifier.notifier_call = skvm_nic_event;
	mutex_init(&carrier->command_lock);
	init_waitqueue_head(&carrier->answered);
	spin_lock_init(&carrier->event_lock);
	INIT_WORK(&carrier->session_work, skvm_session_work);
	vdev->priv = carrier;

	err = find_queues(carrier);
	if (err) {
		kfree(carrier);
		goto fail;
	}
	skvm_offer_event_buffers(carrier);
	virtio_device_ready(vdev);

	err = register_netdevice_notifier(&carrier->nic_notifier);
	if (err) {
		stop(carrier);
		goto fail;
	}
	/* The rest waits for the daemon, which must not hold up the boot. */
	skvm_review_session(carrier);
	return 0;

fail:
	vdev->priv = NULL;
	return err;
}

static void skvm_remove(struct virtio_device *vdev)
{
	struct skvm_carrier *carrier = vdev->priv;

	/* A resume may have failed. */
	if (!carrier) {
		virtio_reset_device(vdev);
		return;
	}
	unregister_netdevice_notifier(&carrier->nic_notifier);
	stop(carrier);
	vdev->priv = NULL;
}

#ifdef CONFIG_PM_SLEEP
static int skvm_freeze(struct virtio_device *vdev)
{
	skvm_remove(vdev);
	return 0;
}
#endif

static const struct virtio_device_id ids[] = {
	{ VIRTIO_ID_BLOCK, VIRTIO_DEV_ANY_ID },
	{ 0 },
};

static const unsigned int features[] = { VIRTIO_BLK_F_BLK_SIZE, VIRTIO_BLK_F_MQ };

static struct virtio_driver skvm_driver = {
	.driver.name = KBUILD_MODNAME,
	.driver.owner = THIS_MODULE,
	.id_table = ids,
	.feature_table = features,
	.feature_table_size = ARRAY_SIZE(features),
	.validate = skvm_validate,
	.probe = skvm_probe,
	.remove = skvm_remove,
#ifdef CONFIG_PM_SLEEP
	.freeze = skvm_freeze,
	.restore = skvm_probe,
#endif
};
module_virtio_driver(skvm_driver);

MODULE_DEVICE_TABLE(virtio, ids);
/* So that virtio_blk is the first to be offered each disk. */
MODULE_SOFTDEP("pre: virtio_blk");
MODULE_DESCRIPTION("Driver for skvm's vRDMA device");
MODULE_LICENSE("GPL");
