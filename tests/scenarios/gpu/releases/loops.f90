! With flang's two oversubscription options, the first kernel has no loop.
program loops
  character(20) :: text
  integer(8) :: i, n
  real(8) :: total
  call get_command_argument(1, text)
  n = 1000000
  if (text /= '') read (text, *) n
  total = 0
  i = 0 ! It is an argument of the kernels, and a test compares those.
  !$omp target teams distribute parallel do map(total)
  do i = 1, n
    if (i == n) total = 1
  end do
  !$omp target teams distribute parallel do reduction(+:total)
  do i = 1, n
    total = total + i
  end do
end program
