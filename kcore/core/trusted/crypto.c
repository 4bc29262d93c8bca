/* docs/kcore-formats.md gives each construction here. All of the arithmetic is HACL*'s. */
#include "crypto.h"

#include <string.h>

#include "Hacl_AEAD_Chacha20Poly1305.h"
#include "Hacl_Ed25519.h"
#include "Hacl_HKDF.h"
#include "Hacl_Hash_SHA2.h"

#define KEY_BYTES 32
#define DIGEST_BYTES 64
#define TICKET_BYTES 24

extern const struct {
	char magic[16];
	u8 signer[KEY_BYTES];
	u8 sealing[KEY_BYTES];
} machine_keys;

static struct {
	u8 measurement[DIGEST_BYTES];
	u8 key[KEY_BYTES];
	u64 ticket[TICKET_BYTES / 8];
	u64 identity;
	u64 records; /* sealed or opened under this key, and so the next nonce */
	u64 draws; /* never reset, so that no later VM in this slot gets the same bits */
} secrets[PRINCIPALS];

static u8 seed[KEY_BYTES];

/* HKDF-Expand with SHA-512, of a 16-byte purpose and 32 bytes of detail. */
static void derive(void *out, const u8 *key, const char purpose[16], const void *detail)
{
	u8 info[48];

	memcpy(info, purpose, 16);
	memcpy(info + 16, detail, 32);
	Hacl_HKDF_expand_sha2_512(out, (u8 *)key, KEY_BYTES, info, sizeof(info), KEY_BYTES);
}

i64 crypto_init(void)
{
	memcpy(seed, token, sizeof(seed));
	memset(token, 0, sizeof(token));
	return !memcmp(machine_keys.magic, "KCORE-MACHINE-1\n", sizeof(machine_keys.magic));
}

void crypto_reset(i64 vm)
{
	memset(secrets[vm].measurement, 0, DIGEST_BYTES);
	memset(secrets[vm].key, 0, KEY_BYTES);
	memset(secrets[vm].ticket, 0, TICKET_BYTES);
	secrets[vm].identity = 0;
}

void crypto_measure(i64 vm, i64 f, i64 p)
{
	struct {
		u8 before[DIGEST_BYTES], page[DIGEST_BYTES];
		i64 frame;
	} link = { .frame = f };

	memcpy(link.before, secrets[vm].measurement, DIGEST_BYTES);
	Hacl_Hash_SHA2_hash_512(link.page, (u8 *)ram[p], PAGE);
	Hacl_Hash_SHA2_hash_512(secrets[vm].measurement, (u8 *)&link, sizeof(link));
}

i64 crypto_verify(i64 vm, u64 entry, u64 argument, u64 policy, u64 identity)
{
	struct {
		char purpose[16];
		u8 measurement[DIGEST_BYTES];
		u64 entry, argument, policy, identity;
	} message = { "KCORE-BOOT-1", { 0 }, entry, argument, policy, identity };

	memcpy(message.measurement, secrets[vm].measurement, DIGEST_BYTES);
	if (!Hacl_Ed25519_verify((u8 *)machine_keys.signer, sizeof(message), (u8 *)&message, (u8 *)token))
		return 0;
	secrets[vm].identity = identity;
	return 1;
}

u64 crypto_identity(i64 vm)
{
	return secrets[vm].identity;
}

void crypto_adopt(i64 vm, u64 identity)
{
	secrets[vm].identity = identity;
}

i64 crypto_disk_key(i64 vm)
{
	u64 detail[4] = { secrets[vm].identity };

	if (!detail[0])
		return 0;
	derive(token, machine_keys.sealing, "KCORE-DISK-1\0\0\0", detail);
	return 1;
}

void crypto_random(i64 who)
{
	u64 detail[4] = { who, secrets[who].draws++ };

	derive(token, seed, "KCORE-RANDOM-1\0", detail);
}

void crypto_draw_ticket(i64 vm)
{
	crypto_random(vm);
	memcpy(secrets[vm].ticket, token, TICKET_BYTES);
}

/* The host may give many VMs one ticket, so only the salt keeps their keys, and their nonces, apart. */
static void make_key(i64 vm, i64 policy, const u64 *ticket)
{
	u64 salt[4] = { token[0], token[1], token[2] }, detail[4] = { ticket[0], ticket[1], ticket[2] };
	u8 tickets_key[KEY_BYTES];

	if (policy == KCORE_POLICY_MOVE) {
		derive(tickets_key, machine_keys.sealing, "KCORE-TICKET-1\0", detail);
		derive(secrets[vm].key, tickets_key, "KCORE-MOVE-1\0\0\0", salt);
	} else {
		derive(secrets[vm].key, machine_keys.sealing, "KCORE-EXPORT-1\0", salt);
	}
	secrets[vm].records = 0;
}

void crypto_begin_import(i64 vm, i64 policy)
{
	make_key(vm, policy, secrets[vm].ticket);
}

void crypto_begin_export(i64 vm, i64 policy)
{
	u64 ticket[3] = { token[0], token[1], token[2] };

	crypto_random(vm);
	make_key(vm, policy, ticket);
}

void crypto_seal(i64 vm, i64 record, i64 flag)
{
	u64 nonce[2] = { secrets[vm].records++ };
	i64 label[2] = { record, flag };

	Hacl_AEAD_Chacha20Poly1305_encrypt((u8 *)sealed, (u8 *)token, (u8 *)plain, PAGE, (u8 *)label,
					   sizeof(label), secrets[vm].key, (u8 *)nonce);
}

i64 crypto_open(i64 vm, i64 record, i64 flag)
{
	u64 nonce[2] = { secrets[vm].records };
	i64 label[2] = { record, flag };

	if (Hacl_AEAD_Chacha20Poly1305_decrypt((u8 *)plain, (u8 *)sealed, PAGE, (u8 *)label, sizeof(label),
					       secrets[vm].key, (u8 *)nonce, (u8 *)token))
		return 0;
	secrets[vm].records++;
	return 1;
}
