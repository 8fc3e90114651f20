"""A recipe as arithmetic on the values of one row, which becomes SQL or predicts one record."""
