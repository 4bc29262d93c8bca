/*
 * An OpenSSL provider and engine that stand for an accelerator of SHA-256. It counts its work in the
 * file $OFFLOAD_COUNTER. $OFFLOAD_FAULT makes it misbehave.
 */
#define OPENSSL_SUPPRESS_DEPRECATED
#include <fcntl.h>
#include <openssl/core_dispatch.h>
#include <openssl/core_names.h>
#include <openssl/engine.h>
#include <openssl/params.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* nginx's workers lose their environment, so it is read at the start. */
static int counter = -1, is_wrong, is_wrong_when_long, is_idle, is_empty;

static void read_environment(void)
{
	const char *fault = getenv("OFFLOAD_FAULT"), *file = getenv("OFFLOAD_COUNTER");

	is_wrong = fault && !strcmp(fault, "wrong");
	is_wrong_when_long = fault && !strcmp(fault, "long");
	is_idle = fault && !strcmp(fault, "idle");
	is_empty = fault && !strcmp(fault, "empty");
	counter = file ? open(file, O_WRONLY) : -1;
}

static void *create(void *provider)
{
	(void)provider;
	return calloc(1, sizeof(SHA256_CTX));
}

static void *copy(void *state)
{
	void *twin = create(NULL);

	return twin ? memcpy(twin, state, sizeof(SHA256_CTX)) : NULL;
}

static int begin(void *state, const OSSL_PARAM *parameters)
{
	(void)parameters;
	return SHA256_Init(state);
}

static int finish(void *state, unsigned char *digest, size_t *length, size_t room)
{
	int is_long = ((SHA256_CTX *)state)->Nl > 8 * 100000;
	struct timespec now;
	char text[32];

	if (room < SHA256_DIGEST_LENGTH || !SHA256_Final(digest, state))
		return 0;
	*length = SHA256_DIGEST_LENGTH;
	digest[0] ^= is_wrong || (is_wrong_when_long && is_long);
	/* The clock rises across processes, as a device's counter does. */
	clock_gettime(CLOCK_MONOTONIC, &now);
	snprintf(text, sizeof(text), "%020ld\n", now.tv_sec * 1000000 + now.tv_nsec / 1000);
	return is_idle || counter < 0 || pwrite(counter, text, strlen(text), 0) > 0;
}

static int describe(OSSL_PARAM *parameters)
{
	OSSL_PARAM *block = OSSL_PARAM_locate(parameters, OSSL_DIGEST_PARAM_BLOCK_SIZE);
	OSSL_PARAM *size = OSSL_PARAM_locate(parameters, OSSL_DIGEST_PARAM_SIZE);

	return (!block || OSSL_PARAM_set_size_t(block, SHA256_CBLOCK)) &&
	       (!size || OSSL_PARAM_set_size_t(size, SHA256_DIGEST_LENGTH));
}

#define FUNCTION(id, name) { OSSL_FUNC_##id, (void (*)(void))name }

static const OSSL_DISPATCH sha256[] = {
	FUNCTION(DIGEST_NEWCTX, create),	FUNCTION(DIGEST_DUPCTX, copy),
	FUNCTION(DIGEST_FREECTX, free),		FUNCTION(DIGEST_INIT, begin),
	FUNCTION(DIGEST_UPDATE, SHA256_Update), FUNCTION(DIGEST_FINAL, finish),
	FUNCTION(DIGEST_GET_PARAMS, describe),	{ 0, NULL },
};

static const OSSL_ALGORITHM digests[] = {
	{ "SHA2-256:SHA-256:SHA256:2.16.840.1.101.3.4.2.1", "provider=card", sha256, NULL },
	{ NULL, NULL, NULL, NULL },
};

static const OSSL_ALGORITHM *query(void *provider, int operation, int *no_cache)
{
	(void)provider;
	*no_cache = 0;
	return operation == OSSL_OP_DIGEST && !is_empty ? digests : NULL;
}

int OSSL_provider_init(const OSSL_CORE_HANDLE *core, const OSSL_DISPATCH *in,
		       const OSSL_DISPATCH **out, void **provider)
{
	static const OSSL_DISPATCH functions[] = { FUNCTION(PROVIDER_QUERY_OPERATION, query), { 0, NULL } };

	(void)in;
	read_environment();
	*provider = (void *)core;
	*out = functions;
	return 1;
}

static EVP_MD *method;

static int engine_begin(EVP_MD_CTX *context)
{
	return begin(EVP_MD_CTX_get0_md_data(context), NULL);
}

static int engine_update(EVP_MD_CTX *context, const void *data, size_t length)
{
	return SHA256_Update(EVP_MD_CTX_get0_md_data(context), data, length);
}

static int engine_finish(EVP_MD_CTX *context, unsigned char *digest)
{
	size_t length;

	return finish(EVP_MD_CTX_get0_md_data(context), digest, &length, SHA256_DIGEST_LENGTH);
}

static int engine_query(ENGINE *engine, const EVP_MD **digest, const int **list, int wanted)
{
	static const int all[] = { NID_sha256 };

	(void)engine;
	if (!digest) {
		*list = all;
		return !is_empty;
	}
	*digest = wanted == NID_sha256 ? method : NULL;
	return *digest != NULL;
}

static int engine_bind(ENGINE *engine, const char *name)
{
	(void)name;
	read_environment();
	method = EVP_MD_meth_new(NID_sha256, NID_sha256WithRSAEncryption);
	return method && EVP_MD_meth_set_result_size(method, SHA256_DIGEST_LENGTH) &&
	       EVP_MD_meth_set_input_blocksize(method, SHA256_CBLOCK) &&
	       EVP_MD_meth_set_app_datasize(method, sizeof(SHA256_CTX)) &&
	       EVP_MD_meth_set_flags(method, EVP_MD_FLAG_DIGALGID_ABSENT) &&
	       EVP_MD_meth_set_init(method, engine_begin) && EVP_MD_meth_set_update(method, engine_update) &&
	       EVP_MD_meth_set_final(method, engine_finish) && ENGINE_set_id(engine, "card") &&
	       ENGINE_set_name(engine, "A stand-in") && ENGINE_set_digests(engine, engine_query);
}

IMPLEMENT_DYNAMIC_CHECK_FN()
IMPLEMENT_DYNAMIC_BIND_FN(engine_bind)
