/*
 * Names for the values and verdicts that come from outside the proved code. Nothing is assumed of
 * them, so only the trusted function that yields one can meet a contract that asks for it.
 */
#ifndef INPUTS_H
#define INPUTS_H

/*@ axiomatic Inputs {
  logic integer counter(integer world);
  logic integer device_word(integer world, integer address);
  logic integer random_word(integer world, integer who, integer i);
  logic integer identity_of(integer world, integer vm);
  logic integer key_word(integer world, integer vm, integer i);
  predicate is_signed(integer vm, integer entry, integer argument, integer policy, integer identity);
  predicate from_record(integer vm, integer record, integer flag, integer i, integer word);
  predicate seals(integer vm, integer record, integer flag, integer i, integer text, integer cipher);
} */

#endif
