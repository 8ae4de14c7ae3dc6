! A kernel that adds to an array that was not copied in.
program bug
  implicit none
  real(8), allocatable :: field(:)
  integer :: i

  allocate(field(100))
  field = 1
  !$omp target teams distribute parallel do map(from: field)
  do i = 1, 100
    field(i) = field(i) + i
  end do
end program
