/* HACL*, and the keys. These contracts are assumed. No key leaves crypto.c. */
#ifndef CRYPTO_H
#define CRYPTO_H

#include "../invariant.h"

/*@ axiomatic Cipher {
  // Nothing but the contracts below can establish this, so no other value passes for ciphertext.
  predicate from_cipher(integer word);
} */

/*@ // Takes the seed from token[0..3]. Returns 0 if the firmware left no keys.
  assigns outside, token_box;
*/
i64 crypto_init(void);

/*@ // Forgets a VM's measurement, identity, ticket and export key.
  requires is_vm(vm);
  assigns outside;
*/
void crypto_reset(i64 vm);

/*@ // Adds a frame and its place to a VM's measurement, once the host can no longer change it.
  requires is_vm(vm) && is_ram(p) && owner[p] == vm && target[HOST][p] == NONE;
  requires stale == NONE && dma_stale == NONE;
  assigns outside;
*/
void crypto_measure(i64 vm, i64 f, i64 p);

/*@ // Whether token is the signer's signature of the measurement and these four values.
  requires is_vm(vm);
  assigns outside;
  ensures \result != 0 ==> is_signed(vm, entry, argument, policy, identity);
*/
i64 crypto_verify(i64 vm, u64 entry, u64 argument, u64 policy, u64 identity);

/*@ requires is_vm(vm);
  assigns \nothing;
  ensures \result == identity_of(outside, vm);
*/
u64 crypto_identity(i64 vm);

/*@ // Gives a restored VM the identity that was sealed with it.
  requires is_vm(vm) && \exists integer record, flag; from_record(vm, record, flag, IDENTITY_WORD, identity);
  assigns outside;
*/
void crypto_adopt(i64 vm, u64 identity);

/*@ // Starts an export under a key that was never used, and puts its salt in token[0..2]. The key of
  // a move also depends on the ticket that was in token[0..2]. No key serves both policies.
  requires is_vm(vm) && policy == vms[vm].exportable;
  assigns outside, token_box;
  ensures \forall integer i; 0 <= i < 3 ==> from_cipher(token[i]);
*/
void crypto_begin_export(i64 vm, i64 policy);

/*@ // Draws a ticket that was never drawn before, keeps it, and puts it in token[0..2].
  requires is_vm(vm);
  assigns outside, token_box;
  ensures \forall integer i; 0 <= i < 3 ==> from_cipher(token[i]);
*/
void crypto_draw_ticket(i64 vm);

/*@ // Starts to read the export whose salt is in token[0..2]; for a move, with this VM's own ticket.
  requires is_vm(vm) && policy == vms[vm].exportable;
  assigns outside;
*/
void crypto_begin_import(i64 vm, i64 policy);

/*@ // Encrypts plain as the export's next record. The tag goes to token[0..1].
  requires is_vm(vm);
  assigns outside, sealed_box, token_box;
  ensures \forall integer i; is_word(i) ==> from_cipher(sealed[i]);
  ensures \forall integer i; 0 <= i < 2 ==> from_cipher(token[i]);
  ensures \forall integer i; is_word(i) ==> seals(vm, record, flag, i, plain[i], sealed[i]);
*/
void crypto_seal(i64 vm, i64 record, i64 flag);

/*@ // Whether sealed and token[0..1] are the export's next record. If so, plain holds its text.
  requires is_vm(vm);
  assigns outside, plain_box;
  ensures \result != 0 ==> \forall integer i; is_word(i) ==> from_record(vm, record, flag, i, plain[i]);
*/
i64 crypto_open(i64 vm, i64 record, i64 flag);

/*@ // Puts random bits that only this principal will see in token[0..3].
  requires is_principal(who);
  assigns outside, token_box;
  ensures \forall integer i; 0 <= i < 4 ==> token[i] == random_word(\old(outside), who, i);
*/
void crypto_random(i64 who);

/*@ // Puts the key of the VM's signed identity in token[0..3]. Returns 0 if it has none.
  requires is_vm(vm);
  assigns outside, token_box;
  ensures \result != 0 <==> identity_of(\old(outside), vm) != 0;
  ensures \result != 0 ==> \forall integer i; 0 <= i < 4 ==> token[i] == key_word(\old(outside), vm, i);
*/
i64 crypto_disk_key(i64 vm);

#endif
