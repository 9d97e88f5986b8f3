; The handler through which XLA calls a kernel on a CPU. It deals the groups of runs to the threads
; of XLA's own pool. The structs are those of xla/ffi/api/c_api.h, under jax.ffi.include_dir().
;
; The operands are the batch's sizes and the inputs. The results are the outputs, then a %Job, and
; then the scratch memory [workers, bytes]. The kernel's module defines @run_group and @lanes.
; No intrinsic may be declared here, since LLVM refuses one that the kernel has declared too.

%List = type { i64, ptr, i64, ptr, ptr }  ; its length is field 2, and its buffers field 4
%CallFrame = type { i64, ptr, ptr, ptr, i32, %List, %List, { i64, ptr, i64, ptr, ptr, ptr }, ptr }
%Buffer = type { i64, ptr, i32, ptr, i64, ptr }  ; its data is field 3, and its shape field 5
%Extension = type { i64, i32, ptr, ptr }  ; its kind is field 1, and the metadata field 3
%Metadata = type { i64, { i64, ptr, i32, i32 }, i32 }  ; the API's version, and traits
%Api = type { i64, ptr, { i64, ptr, i32, i32 }, ptr, [16 x ptr] }
%Arguments = type { i64, ptr, ptr, ptr, ptr }  ; their size, no extension, and up to three fields

; The next run, the workers that have started, those not yet done, the API, the future, the scratch
; memory, one worker's share of it, the interrupts before the job, and the address of every buffer.
%Job = type { i64, i64, i64, ptr, ptr, ptr, i64, i32, [0 x ptr] }

declare i32 @usleep(i32)
@jaxopts_interrupts = external global i32
@stopped = private constant [23 x i8] c"Ctrl-C stopped the run\00"

define ptr @handler(ptr %frame) #1 {
  %extension.at = getelementptr %CallFrame, ptr %frame, i32 0, i32 1
  %extension = load ptr, ptr %extension.at
  %plain = icmp eq ptr %extension, null
  br i1 %plain, label %execute, label %extended
extended:
  %kind.at = getelementptr %Extension, ptr %extension, i32 0, i32 1
  %kind = load i32, ptr %kind.at
  %asks = icmp eq i32 %kind, 1
  br i1 %asks, label %describe, label %execute
describe:  ; Version 0.1 is the one that every supported jaxlib accepts.
  %metadata.at = getelementptr %Extension, ptr %extension, i32 0, i32 3
  %metadata = load ptr, ptr %metadata.at
  store %Metadata { i64 36, { i64, ptr, i32, i32 } { i64 24, ptr null, i32 0, i32 1 }, i32 0 }, ptr %metadata
  ret ptr null
execute:
  call void @execute(ptr %frame)
  ret ptr null
}

define internal void @execute(ptr %frame) #1 {
entry:
  %threads.at = alloca i64
  %api.at = getelementptr %CallFrame, ptr %frame, i32 0, i32 2
  %api = load ptr, ptr %api.at
  %context.at = getelementptr %CallFrame, ptr %frame, i32 0, i32 3
  %context = load ptr, ptr %context.at
  %operands = getelementptr %CallFrame, ptr %frame, i32 0, i32 5
  %results = getelementptr %CallFrame, ptr %frame, i32 0, i32 6

  ; The frame is gone once this returns, so the job keeps all that the workers need.
  %job.buffer = call %Buffer @from_the_end(ptr %results, i64 -2)
  %job = extractvalue %Buffer %job.buffer, 3
  %scratch.buffer = call %Buffer @from_the_end(ptr %results, i64 -1)
  %scratch = extractvalue %Buffer %scratch.buffer, 3
  %shape.at = extractvalue %Buffer %scratch.buffer, 5
  %shape = load [2 x i64], ptr %shape.at
  %most = extractvalue [2 x i64] %shape, 0
  %share = extractvalue [2 x i64] %shape, 1
  %addresses = getelementptr %Job, ptr %job, i32 0, i32 8
  %later = call ptr @list_addresses(ptr %operands, ptr %addresses)
  call ptr @list_addresses(ptr %results, ptr %later)

  store i64 1, ptr %threads.at
  call ptr @ask(ptr %api, i32 12, i64 32, ptr %context, ptr %threads.at, ptr null)  ; ThreadPool_NumThreads
  %threads = load i64, ptr %threads.at
  %fewer = icmp slt i64 %threads, %most
  %workers = select i1 %fewer, i64 %threads, i64 %most
  %future = call ptr @ask(ptr %api, i32 13, i64 24, ptr null, ptr null, ptr null)  ; Future_Create
  %future.at = getelementptr %CallFrame, ptr %frame, i32 0, i32 8
  store ptr %future, ptr %future.at

  %job.1 = insertvalue %Job zeroinitializer, i64 %workers, 2
  %job.2 = insertvalue %Job %job.1, ptr %api, 3
  %job.3 = insertvalue %Job %job.2, ptr %future, 4
  %job.4 = insertvalue %Job %job.3, ptr %scratch, 5
  %job.5 = insertvalue %Job %job.4, i64 %share, 6
  %interrupts = load volatile i32, ptr @jaxopts_interrupts
  %job.6 = insertvalue %Job %job.5, i32 %interrupts, 7
  store %Job %job.6, ptr %job
  br label %deal
deal:
  %dealt = phi i64 [ 1, %entry ], [ %dealt.next, %schedule ]
  %more = icmp slt i64 %dealt, %workers
  br i1 %more, label %schedule, label %join
schedule:
  call ptr @ask(ptr %api, i32 11, i64 40, ptr %context, ptr @work, ptr %job)  ; ThreadPool_Schedule
  %dealt.next = add i64 %dealt, 1
  br label %deal
join:
  call void @work(ptr %job)
  ret void
}

; Takes groups until none is left, or until an interrupt. The last worker to leave tells XLA.
define internal void @work(ptr %job) #1 {
entry:
  %started.at = getelementptr %Job, ptr %job, i32 0, i32 1
  %worker = atomicrmw add ptr %started.at, i64 1 seq_cst
  %api.at = getelementptr %Job, ptr %job, i32 0, i32 3
  %fixed = load { ptr, ptr, ptr, i64, i32 }, ptr %api.at
  %api = extractvalue { ptr, ptr, ptr, i64, i32 } %fixed, 0
  %future = extractvalue { ptr, ptr, ptr, i64, i32 } %fixed, 1
  %scratch = extractvalue { ptr, ptr, ptr, i64, i32 } %fixed, 2
  %share = extractvalue { ptr, ptr, ptr, i64, i32 } %fixed, 3
  %before = extractvalue { ptr, ptr, ptr, i64, i32 } %fixed, 4
  %offset = mul i64 %worker, %share
  %own = getelementptr i8, ptr %scratch, i64 %offset
  %addresses = getelementptr %Job, ptr %job, i32 0, i32 8
  %sizes = load ptr, ptr %addresses
  %runs.32 = load i32, ptr %sizes
  %runs = zext i32 %runs.32 to i64
  %lanes = load i64, ptr @lanes
  br label %take
take:
  %first = atomicrmw add ptr %job, i64 %lanes seq_cst
  %any = icmp slt i64 %first, %runs
  %meanwhile = load volatile i32, ptr @jaxopts_interrupts
  %calm = icmp eq i32 %meanwhile, %before
  %goes.on = and i1 %any, %calm
  br i1 %goes.on, label %run, label %leave
run:
  call void @run_group(ptr %addresses, i64 %first, ptr %own) noinline
  br label %take
leave:
  %busy.at = getelementptr %Job, ptr %job, i32 0, i32 2
  %busy = atomicrmw sub ptr %busy.at, i64 1 seq_cst
  %last = icmp eq i64 %busy, 1
  br i1 %last, label %finish, label %done
finish:
  %after = load volatile i32, ptr @jaxopts_interrupts
  %whole = icmp eq i32 %after, %before
  br i1 %whole, label %succeed, label %fail
fail:  ; JAX looks for signals five times a second, and its KeyboardInterrupt should come first.
  call i32 @usleep(i32 400000)
  %cause = alloca { i64, ptr, ptr, i32 }
  store { i64, ptr, ptr, i32 } { i64 28, ptr null, ptr @stopped, i32 1 }, ptr %cause
  %create.at = getelementptr %Api, ptr %api, i32 0, i32 4, i32 0
  %create = load ptr, ptr %create.at
  %error = call ptr %create(ptr %cause)  ; Error_Create, with the code for "cancelled"
  call ptr @ask(ptr %api, i32 15, i64 32, ptr %future, ptr %error, ptr null)  ; Future_SetError
  br label %done
succeed:
  call ptr @ask(ptr %api, i32 14, i64 24, ptr %future, ptr null, ptr null)  ; Future_SetAvailable
  br label %done
done:
  ret void
}

; Calls one of XLA's functions, and gives the first of its fields as the function left it.
define internal ptr @ask(ptr %api, i32 %number, i64 %size, ptr %a, ptr %b, ptr %c) #1 {
  %arguments = alloca %Arguments
  %with.size = insertvalue %Arguments zeroinitializer, i64 %size, 0
  %with.a = insertvalue %Arguments %with.size, ptr %a, 2
  %with.b = insertvalue %Arguments %with.a, ptr %b, 3
  %with.c = insertvalue %Arguments %with.b, ptr %c, 4
  store %Arguments %with.c, ptr %arguments
  %function.at = getelementptr %Api, ptr %api, i32 0, i32 4, i32 %number
  %function = load ptr, ptr %function.at
  call ptr %function(ptr %arguments)
  %after = load %Arguments, ptr %arguments
  %answer = extractvalue %Arguments %after, 2
  ret ptr %answer
}

define internal %Buffer @from_the_end(ptr %list.at, i64 %back) #1 {
  %list = load %List, ptr %list.at
  %length = extractvalue %List %list, 2
  %buffers = extractvalue %List %list, 4
  %place = add i64 %length, %back
  %buffer.at.at = getelementptr ptr, ptr %buffers, i64 %place
  %buffer.at = load ptr, ptr %buffer.at.at
  %buffer = load %Buffer, ptr %buffer.at
  ret %Buffer %buffer
}

; Writes the address of each buffer of a list, which is not empty, and gives the place after them.
define internal ptr @list_addresses(ptr %list.at, ptr %start) #1 {
entry:
  %list = load %List, ptr %list.at
  %length = extractvalue %List %list, 2
  %first = sub i64 0, %length
  br label %copy
copy:
  %back = phi i64 [ %first, %entry ], [ %back.next, %copy ]
  %place = phi ptr [ %start, %entry ], [ %place.next, %copy ]
  %buffer = call %Buffer @from_the_end(ptr %list.at, i64 %back)
  %data = extractvalue %Buffer %buffer, 3
  store ptr %data, ptr %place
  %place.next = getelementptr ptr, ptr %place, i64 1
  %back.next = add i64 %back, 1
  %more = icmp slt i64 %back.next, 0
  br i1 %more, label %copy, label %done
done:
  ret ptr %place.next
}

attributes #0 = { nounwind "prefer-vector-width"="512" }
attributes #1 = { nounwind minsize optsize }
