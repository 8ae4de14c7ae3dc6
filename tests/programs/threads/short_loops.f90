! A short parallel loop with cheap iterations starts no thread. A longer or costlier one does.
! ENV: KMP_BLOCKTIME=0
! CPU-ONLY
! LLVM-DIFFERS: it shares every loop
! NOT-CHECKED: the checker shares every loop
! RUN: long
! RUN: nested
! RUN: asking
program short_loops
  use omp_lib
  implicit none
  integer, parameter :: short = 256, long = 100000
  integer :: values(long), i, j, total, before
  character(8) :: which

  call get_command_argument(1, which)
  before = threads()
  call fill(short)
  total = 5
  !$omp target teams distribute parallel do reduction(+:total)
  do i = 1, short
    total = total + values(i)
  end do
  if (total /= 5 + short * (short + 1) / 2) error stop "the sum is wrong"
  if (threads() /= before) error stop "a short loop started a thread"

  select case (which)
  case ("long")
    call fill(long)
  case ("nested")
    !$omp target teams distribute parallel do private(j)
    do i = 1, short
      do j = 1, values(i)
        values(i) = mod(7 * values(i), 1001)
      end do
    end do
  case ("asking")
    !$omp target teams distribute parallel do
    do i = 1, short
      values(i) = omp_get_num_threads()
    end do
  end select
  if (threads() /= before + omp_get_num_procs() - 1) error stop "the loop was not shared"

contains
  subroutine fill(count)
    integer, value :: count
    integer :: k
    !$omp target teams distribute parallel do
    do k = 1, count
      values(k) = k
    end do
  end subroutine

  integer function threads()
    character(80) :: line
    integer :: file
    open (newunit=file, file="/proc/self/status", action="read")
    do
      read (file, "(a)") line
      if (line(1:8) == "Threads:") exit
    end do
    close (file)
    read (line(10:), *) threads
  end function
end program
