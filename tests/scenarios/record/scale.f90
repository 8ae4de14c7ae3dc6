program scale
  implicit none
  integer, allocatable :: values(:)
  integer :: i
  allocate(values(100), source=3)
  !$omp target teams distribute parallel do map(values)
  do i = 1, 100
    values(i) = values(i) * i
  end do
  if (sum(values) /= 15150) error stop
end program
