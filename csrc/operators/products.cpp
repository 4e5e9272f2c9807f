// The matrix products: dot, mv, mm, bmm, addmm and baddbmm.
#include "kernels/matmul.h"
#include "operators/staging.h"

namespace backlit {
namespace {

void check_same_dtype(const char* names, const Tensor& a, const Tensor& b) {
  if (a.dtype != b.dtype)
    fail(names, " must have the same dtype, but got ", a.dtype, " and ", b.dtype);
}

void check_rank(const char* name, const Tensor& tensor, int ndim) {
  if (tensor.ndim() == ndim) return;
  fail(name, " must be a ",
       ndim == 1   ? "vector"
       : ndim == 2 ? "matrix"
                   : "3D tensor",
       ", got ", tensor.ndim(), "-D tensor of shape ", tensor.shape);
}

// Null for the types that the entry's definition passes to NumPy.
Ref product_result(const Operator& op, const Dims& shape, const Tensor& factor) {
  if (factor.dtype == DType::boolean)
    fail_as(PyExc_NotImplementedError, "\"", op.name, "\" not implemented for 'Bool'");
  return is_floating(factor.dtype) ? empty(shape, factor.dtype, factor.device()) : nullptr;
}

Dims mm_shape(const Tensor& a, const Tensor& b) {
  check_rank("mat1", a, 2);
  check_rank("mat2", b, 2);
  if (a.shape[1] != b.shape[0])
    fail("mat1 and mat2 shapes cannot be multiplied (", a.shape[0], "x", a.shape[1], " and ",
         b.shape[0], "x", b.shape[1], ")");
  check_same_dtype("mat1 and mat2", a, b);
  return {a.shape[0], b.shape[1]};
}

Dims bmm_shape(const Tensor& a, const Tensor& b) {
  check_rank("batch1", a, 3);
  check_rank("batch2", b, 3);
  if (a.shape[0] != b.shape[0] || a.shape[2] != b.shape[1])
    fail("Expected size for first two dimensions of batch2 tensor to be: ",
         Dims{a.shape[0], a.shape[2]}, " but got: ", Dims{b.shape[0], b.shape[1]}, ".");
  check_same_dtype("batch1 and batch2", a, b);
  return {a.shape[0], a.shape[1], b.shape[2]};
}

Dims mv_shape(const Tensor& a, const Tensor& b) {
  check_rank("mat", a, 2);
  check_rank("vec", b, 1);
  if (a.shape[1] != b.shape[0])
    fail("size mismatch, got mat (", a.shape[0], "x", a.shape[1], "), vec (", b.shape[0], ")");
  check_same_dtype("mat and vec", a, b);
  return {a.shape[0]};
}

Dims dot_shape(const Tensor& a, const Tensor& b) {
  if (a.ndim() != 1 || b.ndim() != 1)
    fail("1D tensors expected, but got ", a.ndim(), "D and ", b.ndim(), "D tensors");
  if (a.numel != b.numel)
    fail("inconsistent tensor size: the vectors have ", a.numel, " and ", b.numel, " elements");
  check_same_dtype("both vectors", a, b);
  return {};
}

using ShapeRule = Dims (*)(const Tensor&, const Tensor&);

template <ShapeRule kShape>
Ref allocate_product(const Operator& op, Args args) {
  return product_result(op, kShape(args.tensor(0), args.tensor(1)), args.tensor(0));
}

// The arguments are (input, left, right, beta, alpha).
template <ShapeRule kShape>
Ref allocate_added_product(const Operator& op, Args args) {
  const Tensor& addend = args.tensor(0);
  const Dims shape = kShape(args.tensor(1), args.tensor(2));
  check_same_dtype("input and the factors", addend, args.tensor(1));
  if (!broadcasts_to(addend.shape, shape))
    fail("The expanded size of the tensor must match the existing size: ", op.name,
         " cannot broadcast its input of shape ", addend.shape, " to the product's shape ", shape);
  check_fits(args[3], addend.dtype);
  check_fits(args[4], addend.dtype);
  return product_result(op, shape, addend);
}

// Reads the last dimensions as batch, rows and columns. Any that is missing or has size 1 repeats.
template <class T>
Matrix<T> matrix_of(const Tensor& tensor) {
  const auto stride = [&](int back) {
    const int d = tensor.ndim() - back;
    return d < 0 || tensor.shape[d] == 1 ? 0 : tensor.strides[d];
  };
  return {tensor.data<T>(), stride(2), stride(1), stride(3)};
}

double real_part(PyObject* number) { return PyComplex_RealAsDouble(number); }

void multiply_into(Tensor& out, const Tensor& a, const Tensor& b, const Tensor* addend = nullptr,
                   double beta = 1, double alpha = 1) {
  Staging staging(out.dtype);
  staging.run([&]<class T>(T) {
    const bool by_vector = b.ndim() == 1;
    // A factor of zero hides even the NaNs in what it scales.
    Product<T> product{a.ndim() == 1 ? 1 : a.shape[a.ndim() - 2],
                       by_vector ? 1 : b.shape.back(),
                       alpha == 0 ? 0 : a.shape.back(),
                       matrix_of<T>(staging.read(a)),
                       matrix_of<T>(staging.read(b)),
                       matrix_of<T>(staging.write(out))};
    if (by_vector) product.b = product.b.transposed(), product.out = product.out.transposed();
    if (addend && beta != 0) product.addend = matrix_of<T>(staging.read(*addend));
    product.alpha = alpha;
    product.beta = beta;
    if (out.ndim() == 3) product.batch = out.shape[0];
    const WithoutGil released(out.numel * (product.k / 8 + 1));
    BACKLIT_AT_LEVEL(multiply<T>)(product);
  });
}

void compute_product(const Operator&, Args args, PyObject* out) {
  multiply_into(as_tensor(out), args.tensor(0), args.tensor(1));
}

void compute_added_product(const Operator&, Args args, PyObject* out) {
  multiply_into(as_tensor(out), args.tensor(1), args.tensor(2), &args.tensor(0), real_part(args[3]),
                real_part(args[4]));
}

// (grad, factor): the gradient of something that was multiplied by a number, usually 1.
Ref scale_grad(PyObject* grad, PyObject* factor) {
  if (PyComplex_Check(factor)) return call<"mul">(grad, call_method(factor, "conjugate"));
  return real_part(factor) == 1 ? Ref(grad) : Ref(call<"mul">(grad, factor));
}

TensorRef transposed(const Tensor& matrix) {
  return matrix.ndim() == 2 ? call<"t">(matrix) : call<"transpose">(matrix, 1, 2);
}

// (grad, other factor, whether the gradient is the left one's, its geometry or None, alpha).
// A transposed factor gets a transposed gradient, which thus reaches a Linear's weight contiguous.
Ref factor_grad(const Operator&, Args args) {
  const Tensor& grad = args.tensor(0);
  TensorRef other = &args.tensor(1);
  if (is_complex(other->dtype)) other = call<"conj">(other);
  bool is_column_major = false;
  if (args.given(3)) {
    const Ref geometry = steal(PySequence_GetItem(args[3], 1));
    const Dims strides = unbox_dims(steal(PySequence_Tuple(geometry)));
    is_column_major = strides.size() == 2 && strides[0] == 1 && strides[1] != 1;
  }
  const auto product = [](const TensorRef& a, const TensorRef& b) {
    return a->ndim() == 2 ? call<"mm">(a, b) : call<"bmm">(a, b);
  };
  const bool of_left = args.flag(2);
  TensorRef result;
  if (is_column_major) {
    const TensorRef turned = transposed(grad);
    result = transposed(*(of_left ? product(other, turned) : product(turned, other)));
  } else {
    const TensorRef turned = transposed(*other);
    result = of_left ? product(&args.tensor(0), turned) : product(turned, &args.tensor(0));
  }
  return scale_grad(result, args[4]);
}

const RegisterKernel kernels[] = {
    {"dot", {allocate_product<dot_shape>, compute_product}},
    {"mv", {allocate_product<mv_shape>, compute_product}},
    {"mm", {allocate_product<mm_shape>, compute_product}},
    {"bmm", {allocate_product<bmm_shape>, compute_product}},
    {"addmm", {allocate_added_product<mm_shape>, compute_added_product}},
    {"baddbmm", {allocate_added_product<bmm_shape>, compute_added_product}},
    {"_factor_grad", {factor_grad}},
    {"_scale_grad", {[](const Operator&, Args args) { return scale_grad(args[0], args[1]); }}},
};

}  // namespace
}  // namespace backlit
