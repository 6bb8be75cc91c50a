/* Assembly without CFI and without a frame pointer. */
    .text

#define FUNCTION(name) .globl name; .type name, %function; name:
#define END(name) .size name, . - name
#define SPIN mov x9, 0x980000; 1: mul x0, x0, x0; subs x9, x9, 1; b.ne 1b

/* Its epilogue tells where the return address is, as in a BLAS kernel. */
FUNCTION(derivable)
    sub sp, sp, 96
    stp x19, x29, [sp]
    str x30, [sp, 16]
    mov x19, sp
    sub x10, sp, 20480
    and sp, x10, -4096
    mov x29, 7
    mov x30, 7
    SPIN
    mov sp, x19
    ldp x19, x29, [sp]
    ldr x30, [sp, 16]
    add sp, sp, 96
    ret
END(derivable)

/* Nothing tells the size of its frame, and x29 and x30 are still its caller's. */
FUNCTION(underivable)
    mov x2, 64
    sub sp, sp, x2
    SPIN
    add sp, sp, x2
    ret
END(underivable)

/* Its CFA is an expression that no compact rule holds: sp + x2. */
FUNCTION(with_expression)
    .cfi_startproc
    mov x2, 64
    sub sp, sp, x2
    .cfi_escape 0x0f, 5, 0x8f, 0, 0x72, 0, 0x22
    SPIN
    add sp, sp, x2
    .cfi_def_cfa sp, 0
    ret
    .cfi_endproc
END(with_expression)

    .section .note.GNU-stack, "", %progbits
