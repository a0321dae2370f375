/* As a region starts. The caller's variables lie above `stack`. */
void races_watch(const void *region, void *stack);

/* That thread made the changes since the last call. It ends the run if another thread changed the same byte. */
void races_charge(int thread);

/* The changes since the last call were made under a lock. */
void races_excuse(void);

void races_pass_barrier(void);
