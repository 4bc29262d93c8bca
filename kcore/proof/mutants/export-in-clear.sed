# An export writes the text in place of the ciphertext.
# core/export.c core/export.c -wp-fct export_record
s/write_frame(p, 0);/write_frame(p, 1);/
