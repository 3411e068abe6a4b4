; Lets Ctrl-C reach a running kernel. Python's handler of SIGINT only leaves a note for the interpreter, so ours goes
; in front of it, and raises a flag that the kernel's loops test (ir/frame.py).

; interrupts.py fills these in.
@tecomp_main_thread = global i64 0
@tecomp_getsignal = global ptr null
@tecomp_default_handler = global ptr null

@flag = internal global i64 0, align 128
@original = internal global ptr null        ; the handler in C that was there first, and that ours calls
@last_look = internal global i64 0
@one_integer = private constant [2 x i8] c"i\00"

declare i64 @PyThread_get_thread_ident()
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare void @PyErr_Clear()
declare void @Py_DecRef(ptr)
declare i32 @sigaction(i32, ptr, ptr)
declare i32 @timespec_get(ptr, i32)

define internal void @on_signal(i32 %number, ptr %information, ptr %context) nounwind {
  %original = load ptr, ptr @original
  call void %original(i32 %number, ptr %information, ptr %context)
  store atomic i64 1, ptr @flag release, align 8
  ret void
}

; `signal.signal` puts Python's handler back unseen, as a notebook does for each cell. Looking is a system call, so it
; happens at most every 100 us. Any other handler is left in place: it may call ours, which must not call it in turn.
define internal void @install() nounwind {
start:
  %time = alloca [2 x i64]
  %action = alloca [32 x ptr]               ; a `struct sigaction`, which begins with the handler
  call i32 @timespec_get(ptr %time, i32 1)
  %seconds = load i64, ptr %time
  %fraction.at = getelementptr i64, ptr %time, i64 1
  %fraction = load i64, ptr %fraction.at
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %fraction
  %last = load i64, ptr @last_look
  %since = sub i64 %now, %last
  %recent = icmp ult i64 %since, 100000
  br i1 %recent, label %finish, label %look
look:
  store i64 %now, ptr @last_look
  call i32 @sigaction(i32 2, ptr null, ptr %action)
  %handler = load ptr, ptr %action
  %original = load ptr, ptr @original
  %first = icmp eq ptr %original, null
  %known = icmp eq ptr %handler, %original
  %expected = or i1 %first, %known
  %is.function = icmp ugt ptr %handler, inttoptr (i64 1 to ptr)     ; neither SIG_DFL nor SIG_IGN
  %replaces = and i1 %expected, %is.function
  br i1 %replaces, label %replace, label %finish
replace:
  store ptr %handler, ptr @original
  store ptr @on_signal, ptr %action
  call i32 @sigaction(i32 2, ptr %action, ptr null)
  br label %finish
finish:
  ret void
}

; The flag for a call that is about to run, or null if SIGINT would not raise KeyboardInterrupt in this thread.
; The caller holds the GIL.
define ptr @tecomp_watch() nounwind {
start:
  %me = call i64 @PyThread_get_thread_ident()
  %main = load i64, ptr @tecomp_main_thread
  %is.main = icmp eq i64 %me, %main
  br i1 %is.main, label %ask, label %no
ask:
  %getsignal = load ptr, ptr @tecomp_getsignal
  %handler = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %getsignal, ptr @one_integer, i32 2)
  %failed = icmp eq ptr %handler, null
  br i1 %failed, label %clear, label %compare
clear:
  call void @PyErr_Clear()
  br label %no
compare:
  call void @Py_DecRef(ptr %handler)
  %default = load ptr, ptr @tecomp_default_handler
  %raises = icmp eq ptr %handler, %default
  br i1 %raises, label %yes, label %no
yes:
  store atomic i64 0, ptr @flag monotonic, align 8
  call void @install()
  ret ptr @flag
no:
  ret ptr null
}
