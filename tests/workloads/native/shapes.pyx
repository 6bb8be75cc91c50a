cdef long spin(long turns) noexcept:
    cdef long turn, total = 3
    for turn in range(turns): total = (total * total + turn) % 1000003  # the loop
    return total


cdef class Circle:
    def area(self):
        return spin(3000000)  # the call
