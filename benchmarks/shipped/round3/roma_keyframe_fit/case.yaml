run: failing.py
error: modified by an inplace operation
buggy:
- roma==1.4.2
mended:
- roma==1.4.3
cause: The interpolated quaternions are divided in place by their own norm. The norm's backward needs the values
  from before the division.
root_cause:
- roma/utils.py:383
labelled_by: maintainers
source: https://github.com/naver/roma/commit/1c2739571d06a746723fc552203ff7e844ea2ad3
party: library
