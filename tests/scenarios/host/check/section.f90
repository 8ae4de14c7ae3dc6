! A section that is one element short, and is never unmapped.
program section
  implicit none
  real(8), allocatable :: field(:)
  real(8) :: total
  integer :: i

  allocate(field(100))
  field = 1
  total = 0
  !$omp target enter data map(to: total)
  !$omp target map(to: field(1:99)) map(always, from: total)
  do i = 1, 100
    total = total + field(i)
  end do
  !$omp end target
end program
