int tiny(int value) { return value; }
