; The native entry: one CPython function (METH_FASTCALL | METH_KEYWORDS) that serves every kernel, led by the tables
; of entry.py, which also supplies the constants that begin with a dollar sign.
;
; It takes only calls that are plainly right. For any other it touches nothing and declines, and Python then
; converts the arguments, compiles the program, or raises.

declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)
declare double @PyFloat_AsDouble(ptr)
declare ptr @PyTuple_New(i64)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare void @PyErr_Clear()
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare ptr @PyArray_NewFromDescr(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)
declare i32 @PyArray_SetBaseObject(ptr, ptr)
declare ptr @tecomp_watch()
declare i64 @llvm.abs.i64(i64, i1)
declare i64 @llvm.smin.i64(i64, i64)
declare i64 @llvm.smax.i64(i64, i64)
declare {i64, i1} @llvm.smul.with.overflow.i64(i64, i64)

; The addresses of this process's objects, which entry.py fills in: the code itself is the same in every process.
@tecomp_objects = global [$objects.words x ptr] zeroinitializer
@two_integers = private constant [3 x i8] c"LL\00"

; Everything here, CPython's and NumPy's structures included, is addressed in 8-byte words.
define internal ptr @at(ptr %record, i64 %word) alwaysinline {
  %place = getelementptr i64, ptr %record, i64 %word
  ret ptr %place
}

define internal i64 @get(ptr %record, i64 %word) alwaysinline {
  %place = call ptr @at(ptr %record, i64 %word)
  %value = load i64, ptr %place
  ret i64 %value
}

define internal ptr @follow(ptr %record, i64 %word) alwaysinline {
  %place = call ptr @at(ptr %record, i64 %word)
  %value = load ptr, ptr %place
  ret ptr %value
}

define internal void @put(ptr %record, i64 %word, i64 %value) alwaysinline {
  %place = call ptr @at(ptr %record, i64 %word)
  store i64 %value, ptr %place
  ret void
}

define internal ptr @object(i64 %which) alwaysinline {
  %object = call ptr @follow(ptr @tecomp_objects, i64 %which)
  ret ptr %object
}

define internal i1 @is_a(ptr %object, i64 %which) alwaysinline {
  %type = call ptr @follow(ptr %object, i64 $python.type)
  %wanted = call ptr @object(i64 %which)
  %is = icmp eq ptr %type, %wanted
  ret i1 %is
}

; The frame's slots that a field of `%record` points to.
define internal ptr @slots(ptr %frame, ptr %record, i64 %field) alwaysinline {
  %slot = call i64 @get(ptr %record, i64 %field)
  %place = call ptr @at(ptr %frame, i64 %slot)
  ret ptr %place
}

; Puts a Python int or float in its slot.
define internal i1 @read_number(ptr %object, ptr %number, ptr %frame, ptr %overflow) alwaysinline {
start:
  %slot = call ptr @slots(ptr %frame, ptr %number, i64 $number.slot)
  %floating = call i64 @get(ptr %number, i64 $number.floating)
  %wants.float = icmp ne i64 %floating, 0
  %type = select i1 %wants.float, i64 $objects.float, i64 $objects.int
  %typed = call i1 @is_a(ptr %object, i64 %type)
  br i1 %typed, label %choose, label %no
choose:
  br i1 %wants.float, label %float, label %integer
float:
  %real = call double @PyFloat_AsDouble(ptr %object)
  store double %real, ptr %slot
  ret i1 true
integer:
  %value = call i64 @PyLong_AsLongLongAndOverflow(ptr %object, ptr %overflow)
  store i64 %value, ptr %slot
  %overflowed = load i32, ptr %overflow
  %least = call i64 @get(ptr %number, i64 $number.least)
  %greatest = call i64 @get(ptr %number, i64 $number.greatest)
  %fits = icmp eq i32 %overflowed, 0
  %above = icmp sge i64 %value, %least
  %below = icmp sle i64 %value, %greatest
  %within = and i1 %above, %below
  %fine = and i1 %fits, %within
  ret i1 %fine
no:
  ret i1 false
}

; Whether each axis steps over all that the axes of smaller stride span, so that no two elements share memory.
define internal i1 @spread(ptr %sizes, ptr %strides, i64 %rank) nounwind {
start:
  br label %axis
axis:
  %i = phi i64 [0, %start], [%i.next, %clear]
  %stride.signed = call i64 @get(ptr %strides, i64 %i)
  %stride = call i64 @llvm.abs.i64(i64 %stride.signed, i1 false)
  br label %other
other:
  %j = phi i64 [0, %axis], [%j.next, %other]
  %span = phi i64 [0, %axis], [%span.next, %other]
  %step.signed = call i64 @get(ptr %strides, i64 %j)
  %step = call i64 @llvm.abs.i64(i64 %step.signed, i1 false)
  %steps = call i64 @get(ptr %sizes, i64 %j)
  %last = sub i64 %steps, 1
  %reach = mul i64 %step, %last
  %smaller = icmp ule i64 %step, %stride
  %distinct = icmp ne i64 %j, %i
  %inner = and i1 %smaller, %distinct
  %added = select i1 %inner, i64 %reach, i64 0
  %span.next = add i64 %span, %added
  %j.next = add i64 %j, 1
  %more.others = icmp slt i64 %j.next, %rank
  br i1 %more.others, label %other, label %judge
judge:
  %size = call i64 @get(ptr %sizes, i64 %i)
  %single = icmp eq i64 %size, 1
  %beyond = icmp ugt i64 %stride, %span.next
  %fine = or i1 %single, %beyond
  br i1 %fine, label %clear, label %finish
clear:
  %i.next = add i64 %i, 1
  %more = icmp slt i64 %i.next, %rank
  br i1 %more, label %axis, label %finish
finish:
  ret i1 %fine
}

; Puts an array's address, sizes and strides in the frame, and notes its layout and the bytes that it spans.
define internal i1 @read_array(ptr %given, ptr %tensor, ptr %frame) nounwind {
start:
  %wrapped = call i1 @is_a(ptr %given, i64 $objects.wrapper)
  br i1 %wrapped, label %unwrap, label %present
unwrap:
  %inside = call ptr @follow(ptr %given, i64 $python.first_slot)
  %unset = icmp eq ptr %inside, null
  br i1 %unset, label %no, label %present
present:
  %array = phi ptr [%given, %start], [%inside, %unwrap]
  %is.array = call i1 @is_a(ptr %array, i64 $objects.ndarray)
  br i1 %is.array, label %inspect, label %no
inspect:
  %rank = call i64 @get(ptr %tensor, i64 $tensor.rank)
  %rank.at = call ptr @at(ptr %array, i64 $ndarray.rank)
  %rank.short = load i32, ptr %rank.at
  %rank.given = sext i32 %rank.short to i64
  %right.rank = icmp eq i64 %rank.given, %rank
  %flags.at = call ptr @at(ptr %array, i64 $ndarray.flags)
  %flags = load i32, ptr %flags.at
  %written = call i64 @get(ptr %tensor, i64 $tensor.written)
  %is.output = icmp ne i64 %written, 0
  %needed = select i1 %is.output, i32 $flags.behaved, i32 $flags.aligned
  %held = and i32 %flags, %needed
  %right.flags = icmp eq i32 %held, %needed
  ; Equal dtypes need not be one object, but they have one scalar type.
  %dtype = call ptr @follow(ptr %array, i64 $ndarray.dtype)
  %dtype.wanted = call ptr @follow(ptr %tensor, i64 $tensor.dtype)
  %scalar = call ptr @follow(ptr %dtype, i64 $dtype.type)
  %scalar.wanted = call ptr @follow(ptr %dtype.wanted, i64 $dtype.type)
  %right.type = icmp eq ptr %scalar, %scalar.wanted
  %order.at = getelementptr i8, ptr %dtype, i64 $dtype.order_byte
  %order = load i8, ptr %order.at
  %right.order = icmp ne i8 %order, $dtype.swapped
  %right.dtype = and i1 %right.type, %right.order
  %right.kind = and i1 %right.rank, %right.flags
  %right = and i1 %right.dtype, %right.kind
  br i1 %right, label %measure, label %no
measure:
  %data = call i64 @get(ptr %array, i64 $ndarray.data)
  %address = call ptr @slots(ptr %frame, ptr %tensor, i64 $tensor.address)
  store i64 %data, ptr %address
  %shape = call ptr @follow(ptr %array, i64 $ndarray.shape)
  %byte.strides = call ptr @follow(ptr %array, i64 $ndarray.strides)
  %sizes = call ptr @slots(ptr %frame, ptr %tensor, i64 $tensor.sizes)
  %strides = call ptr @slots(ptr %frame, ptr %tensor, i64 $tensor.strides)
  %shift = call i64 @get(ptr %tensor, i64 $tensor.shift)
  %itemsize = shl i64 1, %shift
  %first.end = add i64 %data, %itemsize
  br label %next
next:
  %axis = phi i64 [0, %measure], [%axis.next, %step]
  %low = phi i64 [%data, %measure], [%low.next, %step]
  %high = phi i64 [%first.end, %measure], [%high.next, %step]
  %unit = phi i64 [$layout.general, %measure], [%unit.next, %step]
  %bits = phi i64 [0, %measure], [%bits.next, %step]
  %empty = phi i1 [false, %measure], [%empty.next, %step]
  %more = icmp slt i64 %axis, %rank
  br i1 %more, label %step, label %note
step:
  %size = call i64 @get(ptr %shape, i64 %axis)
  %stated = call i64 @get(ptr %byte.strides, i64 %axis)
  %moves = icmp sgt i64 %size, 1
  %bytes = select i1 %moves, i64 %stated, i64 0
  %stride = ashr i64 %bytes, %shift
  call void @put(ptr %sizes, i64 %axis, i64 %size)
  call void @put(ptr %strides, i64 %axis, i64 %stride)
  %last = sub i64 %size, 1
  %reach = mul i64 %bytes, %last
  %down = call i64 @llvm.smin.i64(i64 %reach, i64 0)
  %up = call i64 @llvm.smax.i64(i64 %reach, i64 0)
  %low.next = add i64 %low, %down
  %high.next = add i64 %high, %up
  %is.unit = icmp eq i64 %stride, 1
  %unit.next = select i1 %is.unit, i64 %axis, i64 %unit
  %bits.next = or i64 %bits, %bytes
  %none = icmp eq i64 %size, 0
  %empty.next = or i1 %empty, %none
  %axis.next = add i64 %axis, 1
  br label %next
note:
  %contiguous = and i32 %flags, $flags.contiguous
  %dense = icmp ne i32 %contiguous, 0
  %layout = select i1 %dense, i64 $layout.dense, i64 %unit
  %end = select i1 %empty, i64 0, i64 %high
  %notes = call ptr @slots(ptr %frame, ptr %tensor, i64 $tensor.notes)
  call void @put(ptr %notes, i64 $notes.layout, i64 %layout)
  call void @put(ptr %notes, i64 $notes.low, i64 %low)
  call void @put(ptr %notes, i64 $notes.high, i64 %end)
  br i1 %dense, label %yes, label %strided
strided:
  %fraction = sub i64 %itemsize, 1
  %remainder = and i64 %bits, %fraction
  %whole = icmp eq i64 %remainder, 0
  br i1 %whole, label %role, label %no
role:
  br i1 %is.output, label %output, label %yes
output:
  %spread = call i1 @spread(ptr %sizes, ptr %strides, i64 %rank)
  ret i1 %spread
yes:
  ret i1 true
no:
  ret i1 false
}

; Whether the output `%tensor` may overwrite the input `%other`, and the call gives one array for both.
define internal i1 @in_place(ptr %tensor, ptr %other, ptr %frame) nounwind {
start:
  %allowed = call ptr @follow(ptr %tensor, i64 $tensor.overwrites)
  br label %next
next:
  %i = phi i64 [0, %start], [%i.next, %compare]
  %candidate = call ptr @follow(ptr %allowed, i64 %i)
  %exhausted = icmp eq ptr %candidate, null
  br i1 %exhausted, label %no, label %compare
compare:
  %i.next = add i64 %i, 1
  %found = icmp eq ptr %candidate, %other
  br i1 %found, label %measure, label %next
measure:
  %rank = call i64 @get(ptr %tensor, i64 $tensor.rank)
  %same.address = call i1 @equal_slots(ptr %frame, ptr %tensor, ptr %other, i64 $tensor.address, i64 1)
  %same.sizes = call i1 @equal_slots(ptr %frame, ptr %tensor, ptr %other, i64 $tensor.sizes, i64 %rank)
  %same.strides = call i1 @equal_slots(ptr %frame, ptr %tensor, ptr %other, i64 $tensor.strides, i64 %rank)
  %same.shape = and i1 %same.sizes, %same.strides
  %same = and i1 %same.address, %same.shape
  ret i1 %same
no:
  ret i1 false
}

define internal i1 @equal_slots(ptr %frame, ptr %tensor, ptr %other, i64 %field, i64 %count) alwaysinline {
  %these = call ptr @slots(ptr %frame, ptr %tensor, i64 %field)
  %those = call ptr @slots(ptr %frame, ptr %other, i64 %field)
  %same = call i1 @equal(ptr %these, ptr %those, i64 %count)
  ret i1 %same
}

; Whether the bytes that each written array spans, from `%first` on, are clear of every later array's. Among
; `%tensors` the outputs come first, then the updated inputs.
define internal i1 @apart(ptr %tensors, i64 %first, i64 %written, i64 %count, ptr %frame) alwaysinline {
start:
  br label %next
next:
  %i = phi i64 [%first, %start], [%i.next, %next.other]
  %more = icmp slt i64 %i, %written
  br i1 %more, label %output, label %yes
output:
  %tensor = call ptr @follow(ptr %tensors, i64 %i)
  %notes = call ptr @slots(ptr %frame, ptr %tensor, i64 $tensor.notes)
  %low = call i64 @get(ptr %notes, i64 $notes.low)
  %high = call i64 @get(ptr %notes, i64 $notes.high)
  %i.next = add i64 %i, 1
  br label %next.other
next.other:
  %j = phi i64 [%i.next, %output], [%j.next, %other], [%j.next, %overlap]
  %more.others = icmp slt i64 %j, %count
  br i1 %more.others, label %other, label %next
other:
  %its.tensor = call ptr @follow(ptr %tensors, i64 %j)
  %its.notes = call ptr @slots(ptr %frame, ptr %its.tensor, i64 $tensor.notes)
  %its.low = call i64 @get(ptr %its.notes, i64 $notes.low)
  %its.high = call i64 @get(ptr %its.notes, i64 $notes.high)
  %before = icmp ule i64 %high, %its.low
  %after = icmp ule i64 %its.high, %low
  %clear = or i1 %before, %after
  %j.next = add i64 %j, 1
  br i1 %clear, label %next.other, label %overlap
overlap:
  %harmless = call i1 @in_place(ptr %tensor, ptr %its.tensor, ptr %frame)
  br i1 %harmless, label %next.other, label %no
yes:
  ret i1 true
no:
  ret i1 false
}

define internal i1 @equal(ptr %these, ptr %those, i64 %count) alwaysinline {
start:
  br label %next
next:
  %i = phi i64 [0, %start], [%i.next, %compare]
  %done = icmp eq i64 %i, %count
  br i1 %done, label %finish, label %compare
compare:
  %this = call i64 @get(ptr %these, i64 %i)
  %that = call i64 @get(ptr %those, i64 %i)
  %same = icmp eq i64 %this, %that
  %i.next = add i64 %i, 1
  br i1 %same, label %next, label %finish
finish:
  ret i1 %done
}

; The form with this number of positional arguments and these names. Python interns the names in a call's text.
define internal ptr @find_form(ptr %kernel, i64 %positional, ptr %names) alwaysinline {
start:
  %first = call ptr @follow(ptr %kernel, i64 $kernel.forms)
  %unnamed = icmp eq ptr %names, null
  br i1 %unnamed, label %counted, label %count
count:
  %length = call i64 @get(ptr %names, i64 $python.length)
  br label %counted
counted:
  %named = phi i64 [0, %start], [%length, %count]
  %given.names = call ptr @at(ptr %names, i64 $python.items)
  br label %next
next:
  %form = phi ptr [%first, %counted], [%following, %compare], [%following, %spell]
  %exhausted = icmp eq ptr %form, null
  br i1 %exhausted, label %finish, label %compare
compare:
  %following = call ptr @follow(ptr %form, i64 $form.next)
  %its.positional = call i64 @get(ptr %form, i64 $form.positional)
  %its.named = call i64 @get(ptr %form, i64 $form.named)
  %same.positional = icmp eq i64 %its.positional, %positional
  %same.named = icmp eq i64 %its.named, %named
  %same.counts = and i1 %same.positional, %same.named
  br i1 %same.counts, label %spell, label %next
spell:
  %its.names = call ptr @follow(ptr %form, i64 $form.names)
  %same = call i1 @equal(ptr %its.names, ptr %given.names, i64 %named)
  br i1 %same, label %finish, label %next
finish:
  ret ptr %form
}

; Reads the call's arguments, and after them the hidden inputs.
define internal i1 @read_arguments(ptr %kernel, ptr %form, ptr %arguments, i64 %given, ptr %frame, ptr %spare) alwaysinline {
start:
  %count = call i64 @get(ptr %form, i64 $form.parameter_count)
  %parameters = call ptr @follow(ptr %form, i64 $form.parameters)
  %hidden = call ptr @follow(ptr %kernel, i64 $kernel.hidden)
  br label %next
next:
  %i = phi i64 [0, %start], [%i.next, %array], [%i.next, %number]
  %more = icmp slt i64 %i, %count
  br i1 %more, label %read, label %yes
read:
  %i.next = add i64 %i, 1
  %beyond = sub i64 %i, %given
  %passed = icmp slt i64 %beyond, 0
  %source = select i1 %passed, ptr %arguments, ptr %hidden
  %position = select i1 %passed, i64 %i, i64 %beyond
  %object = call ptr @follow(ptr %source, i64 %position)
  %parameter = call ptr @follow(ptr %parameters, i64 %i)
  %kind = call i64 @get(ptr %parameter, i64 $tensor.is_tensor)
  %is.tensor = icmp ne i64 %kind, 0
  br i1 %is.tensor, label %array, label %number
array:
  %good.array = call i1 @read_array(ptr %object, ptr %parameter, ptr %frame)
  br i1 %good.array, label %next, label %no
number:
  %good.number = call i1 @read_number(ptr %object, ptr %parameter, ptr %frame, ptr %spare)
  br i1 %good.number, label %next, label %no
yes:
  ret i1 true
no:
  ret i1 false
}

define internal ptr @new_array(ptr %dtype, i64 %rank, ptr %sizes, ptr %data, i32 %flags) nounwind {
  %type = call ptr @object(i64 $objects.ndarray)
  %rank.short = trunc i64 %rank to i32
  call void @Py_IncRef(ptr %dtype)
  %array = call ptr @PyArray_NewFromDescr(ptr %type, ptr %dtype, i32 %rank.short, ptr %sizes, ptr null, ptr %data, i32 %flags, ptr null)
  ret ptr %array
}

; A new output, or null. A large one is an aligned view of a slightly longer array of its dtype.
define internal ptr @allocate(ptr %tensor, ptr %frame, ptr %spare) alwaysinline {
start:
  %dtype = call ptr @follow(ptr %tensor, i64 $tensor.dtype)
  %rank = call i64 @get(ptr %tensor, i64 $tensor.rank)
  %shift = call i64 @get(ptr %tensor, i64 $tensor.shift)
  %sizes = call ptr @slots(ptr %frame, ptr %tensor, i64 $tensor.sizes)
  %itemsize = shl i64 1, %shift
  br label %next
next:
  %axis = phi i64 [0, %start], [%axis.next, %multiply]
  %bytes = phi i64 [%itemsize, %start], [%product, %multiply]
  %more = icmp slt i64 %axis, %rank
  br i1 %more, label %multiply, label %weigh
multiply:
  %size = call i64 @get(ptr %sizes, i64 %axis)
  %checked = call {i64, i1} @llvm.smul.with.overflow.i64(i64 %bytes, i64 %size)
  %product = extractvalue {i64, i1} %checked, 0
  %overflows = extractvalue {i64, i1} %checked, 1
  %axis.next = add i64 %axis, 1
  br i1 %overflows, label %failed, label %next
weigh:
  %is.large = icmp sge i64 %bytes, $output.large
  br i1 %is.large, label %large, label %small
small:
  %plain = call ptr @new_array(ptr %dtype, i64 %rank, ptr %sizes, ptr null, i32 0)
  ret ptr %plain
large:
  %padded = add i64 %bytes, $output.alignment
  %length = ashr i64 %padded, %shift
  store i64 %length, ptr %spare
  %base = call ptr @new_array(ptr %dtype, i64 1, ptr %spare, ptr null, i32 0)
  %no.base = icmp eq ptr %base, null
  br i1 %no.base, label %failed, label %align
align:
  %start.address = call i64 @get(ptr %base, i64 $ndarray.data)
  %past = add i64 %start.address, $output.alignment
  %aligned = and i64 %past, -$output.alignment
  %data = inttoptr i64 %aligned to ptr
  %view = call ptr @new_array(ptr %dtype, i64 %rank, ptr %sizes, ptr %data, i32 $flags.behaved)
  %no.view = icmp eq ptr %view, null
  br i1 %no.view, label %release, label %tie
tie:
  call i32 @PyArray_SetBaseObject(ptr %view, ptr %base)
  ret ptr %view
release:
  call void @Py_DecRef(ptr %base)
  br label %failed
failed:
  ret ptr null
}

; What the call returns: one new array or a tuple of them, with their addresses put in the frame. Null if one fails.
define internal ptr @allocate_outputs(ptr %tensors, i64 %outputs, ptr %frame, ptr %spare) alwaysinline {
start:
  %several = icmp sgt i64 %outputs, 1
  br i1 %several, label %gather, label %next
gather:
  %new.tuple = call ptr @PyTuple_New(i64 %outputs)
  %no.tuple = icmp eq ptr %new.tuple, null
  br i1 %no.tuple, label %failed, label %next
next:
  %tuple = phi ptr [null, %start], [%new.tuple, %gather], [%tuple, %keep]
  %i = phi i64 [0, %start], [0, %gather], [%i.next, %keep]
  %tensor = call ptr @follow(ptr %tensors, i64 %i)
  %array = call ptr @allocate(ptr %tensor, ptr %frame, ptr %spare)
  %no.array = icmp eq ptr %array, null
  br i1 %no.array, label %release, label %place
place:
  %data = call i64 @get(ptr %array, i64 $ndarray.data)
  %address = call ptr @slots(ptr %frame, ptr %tensor, i64 $tensor.address)
  store i64 %data, ptr %address
  br i1 %several, label %keep, label %alone
alone:
  ret ptr %array
keep:
  %word = add i64 %i, $python.items
  %item = call ptr @at(ptr %tuple, i64 %word)
  store ptr %array, ptr %item
  %i.next = add i64 %i, 1
  %more = icmp slt i64 %i.next, %outputs
  br i1 %more, label %next, label %finish
finish:
  ret ptr %tuple
release:
  call void @Py_DecRef(ptr %tuple)
  br label %failed
failed:
  call void @PyErr_Clear()
  ret ptr null
}

define internal void @note_dense(ptr %tensors, i64 %outputs, ptr %frame) alwaysinline {
start:
  br label %next
next:
  %i = phi i64 [0, %start], [%i.next, %next]
  %tensor = call ptr @follow(ptr %tensors, i64 %i)
  %notes = call ptr @slots(ptr %frame, ptr %tensor, i64 $tensor.notes)
  call void @put(ptr %notes, i64 $notes.layout, i64 $layout.dense)
  %i.next = add i64 %i, 1
  %more = icmp slt i64 %i.next, %outputs
  br i1 %more, label %next, label %finish
finish:
  ret void
}

; `%self` is a tuple: the kernel's table, what to call on declining (or None), and what raises a kernel's failure.
define ptr @tecomp_entry(ptr %self, ptr %arguments, i64 %positional, ptr %names) nounwind {
start:
  %spare = alloca i64
  %items = call ptr @at(ptr %self, i64 $python.items)
  %table = call ptr @follow(ptr %items, i64 0)
  %kernel = call ptr @follow(ptr %table, i64 $ndarray.data)
  %none = call ptr @object(i64 $objects.none)
  %form = call ptr @find_form(ptr %kernel, i64 %positional, ptr %names)
  %unknown = icmp eq ptr %form, null
  br i1 %unknown, label %decline, label %read
read:
  %words = call i64 @get(ptr %kernel, i64 $kernel.frame_words)
  %frame = alloca i64, i64 %words
  %named = call i64 @get(ptr %form, i64 $form.named)
  %given = add i64 %positional, %named
  %readable = call i1 @read_arguments(ptr %kernel, ptr %form, ptr %arguments, i64 %given, ptr %frame, ptr %spare)
  br i1 %readable, label %bind, label %decline
bind:
  %own.address = call ptr @at(ptr %frame, i64 $frame.itself)
  store ptr %frame, ptr %own.address
  %interrupt = call ptr @at(ptr %frame, i64 $frame.interrupt)
  store ptr null, ptr %interrupt
  store i64 0, ptr %frame
  %binder = call ptr @follow(ptr %form, i64 $form.binder)
  %refusal = call i64 %binder(ptr %frame)
  %bound = icmp eq i64 %refusal, 0
  br i1 %bound, label %outputs, label %decline
outputs:
  %tensors = call ptr @follow(ptr %kernel, i64 $kernel.tensors)
  %tensor.count = call i64 @get(ptr %kernel, i64 $kernel.tensor_count)
  %output.count = call i64 @get(ptr %kernel, i64 $kernel.output_count)
  %allocating = call i64 @get(ptr %form, i64 $form.allocates)
  %allocates = icmp ne i64 %allocating, 0
  %written.count = call i64 @get(ptr %kernel, i64 $kernel.written_count)
  %first.given = select i1 %allocates, i64 %output.count, i64 0
  %apart = call i1 @apart(ptr %tensors, i64 %first.given, i64 %written.count, i64 %tensor.count, ptr %frame)
  br i1 %apart, label %prepare, label %decline
prepare:
  br i1 %allocates, label %create, label %fill
create:
  call void @note_dense(ptr %tensors, i64 %output.count, ptr %frame)
  %created = call ptr @allocate_outputs(ptr %tensors, i64 %output.count, ptr %frame, ptr %spare)
  %no.memory = icmp eq ptr %created, null
  br i1 %no.memory, label %decline, label %ready
fill:
  call void @Py_IncRef(ptr %none)
  br label %ready
ready:
  %result = phi ptr [%created, %create], [%none, %fill]
  %run = call ptr @follow(ptr %form, i64 $form.run)
  store i64 0, ptr %frame
  %length = call i64 @get(ptr %frame, i64 $frame.long)
  %is.long = icmp ne i64 %length, 0
  br i1 %is.long, label %long, label %brief
brief:
  %brief.status = call i64 %run(ptr %frame)
  br label %ran
long:
  %flag = call ptr @tecomp_watch()
  store ptr %flag, ptr %interrupt
  %thread = call ptr @PyEval_SaveThread()
  %long.status = call i64 %run(ptr %frame)
  call void @PyEval_RestoreThread(ptr %thread)
  br label %ran
ran:
  %status = phi i64 [%brief.status, %brief], [%long.status, %long]
  %succeeded = icmp eq i64 %status, 0
  br i1 %succeeded, label %finish, label %fail
finish:
  ret ptr %result
fail:
  call void @Py_DecRef(ptr %result)
  %raiser = call ptr @follow(ptr %items, i64 2)
  %raised = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %raiser, ptr @two_integers, ptr %frame, i64 %status)
  ret ptr %raised
decline:
  %fallback = call ptr @follow(ptr %items, i64 1)
  %alone = icmp eq ptr %fallback, %none
  br i1 %alone, label %give.up, label %hand.over
hand.over:
  %answer = call ptr @PyObject_Vectorcall(ptr %fallback, ptr %arguments, i64 %positional, ptr %names)
  ret ptr %answer
give.up:
  %not.implemented = call ptr @object(i64 $objects.not_implemented)
  call void @Py_IncRef(ptr %not.implemented)
  ret ptr %not.implemented
}
