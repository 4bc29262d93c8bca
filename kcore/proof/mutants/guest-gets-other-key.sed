# Every guest gets the disk key of VM 1.
# core/guest.c core/guest.c -wp-fct give_disk_key
s/crypto_disk_key(vm)/crypto_disk_key(1)/
