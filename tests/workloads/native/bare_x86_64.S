/* Assembly without CFI and without a frame pointer. */
    .intel_syntax noprefix
    .text

#define FUNCTION(name) .globl name; .type name, @function; name:
#define END(name) .size name, . - name
#define SPIN mov ecx, 10000000; 1: imul rax, rax; dec ecx; jnz 1b

/* Its prologue tells where the return address is, as in a BLAS kernel. */
FUNCTION(derivable)
    sub rsp, 96
    mov [rsp], rbx
    mov [rsp + 8], rbp
    mov rbx, rsp
    sub rsp, 20000
    and rsp, -4096
    mov ebp, 7
    SPIN
    mov rsp, rbx
    mov rbx, [rsp]
    mov rbp, [rsp + 8]
    add rsp, 96
    ret
END(derivable)

/* Nothing tells the size of its frame, and rbp is still its caller's. */
FUNCTION(underivable)
    mov edx, 64
    sub rsp, rdx
    SPIN
    add rsp, rdx
    ret
END(underivable)

/* Its CFA is an expression that no compact rule holds: rsp + rdx + 8. */
FUNCTION(with_expression)
    .cfi_startproc
    mov edx, 64
    sub rsp, rdx
    .cfi_escape 0x0f, 5, 0x77, 8, 0x71, 0, 0x22
    SPIN
    add rsp, rdx
    .cfi_def_cfa rsp, 8
    ret
    .cfi_endproc
END(with_expression)

    .section .note.GNU-stack, "", @progbits
